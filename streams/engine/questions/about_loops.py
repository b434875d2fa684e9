"""Questions about a Loop and its passes."""

from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

from streams.engine.questions.about_executions import declared_outputs
from streams.engine.questions.about_tasks import fitting_values
from streams.engine.questions.asking import Asked, question
from streams.flow.properties import MAX_LOOP_VALUES, PropertyError, as_texts, list_or_map
from streams.pebble import TemplateError

_FILE_SCHEMES = ("kestra://", "nsfile://", "file://")

Answer = dict[str, Any]


@question(lambda asked: asked.task.properties["values"])
def items(asked: Asked) -> Answer:
    """The values as text, with a map's keys. Only a list loses its repeated values."""
    keys: Iterable[str] = ()
    with asked.apart():
        given = asked.render(asked.task.properties["values"])
        if is_file := isinstance(given, str) and given.startswith(_FILE_SCHEMES):
            values = as_texts(list(islice(asked.host.read_rows(given.strip()), MAX_LOOP_VALUES + 1)))
        elif isinstance(parsed := list_or_map(given), Mapping):
            keys, values = map(str, parsed), as_texts(list(parsed.values()))
        else:
            values = list(dict.fromkeys(as_texts(parsed)))
        found = {"values": fitting_values(asked, values), "keys": fitting_values(asked, keys)}
    fetch_type = asked.task.properties.get("fetchType", "AUTO")
    return found | {"stores": fetch_type == "STORE" or (fetch_type == "AUTO" and is_file)}


@question(lambda asked: [[each.value for each in asked.task.outputs], asked.task.properties])
def pass_result(asked: Asked) -> Answer:
    """A pass's declared outputs, and whether its Loop is to start no more."""
    vault, answer = asked.vault, {}
    if asked.task.outputs:
        outputs = declared_outputs(asked, asked.task.outputs, "Loop")
        if asked.argument["stores"]:
            with asked.apart():
                outputs = {"uri": vault.seal(asked.host.write_rows([vault.reveal(outputs, inputs_too=True)]))}
        answer["outputs"] = vault.fit(outputs)
    if asked.argument["mayBreak"] and "breakWhen" in asked.task.properties:
        try:
            answer["breaks"] = asked.test(asked.task.properties["breakWhen"])
        except TemplateError as error:
            raise PropertyError(f"`breakWhen`: {error}") from None
    return answer


@question(lambda asked: [])
def gathered(asked: Asked) -> Any:
    """The passes' outputs as one list, which is sealed or stored as a whole if it has to be."""
    vault = asked.vault
    return vault.fit({"outputs": vault.seal(vault.reveal(asked.argument, inputs_too=True))})
