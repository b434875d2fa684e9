"""What a question is, and what it is answered with."""

from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from streams import pebble
from streams.engine.catalog import Catalog
from streams.engine.times import to_datetime
from streams.flow.fence import NO_FENCE, Fence
from streams.flow.inputs.resolving import InputError
from streams.flow.masking import MASK
from streams.flow.model import Condition, Flow, Input, Task
from streams.flow.properties import PropertyError, as_labels, convert
from streams.flow.vault import Opened, Vault, size_of

LINE_CHARACTERS_MAX = 20_000
LABEL_BYTES_MAX = 32_000
KEY_CHARACTERS_SHOWN = 200

# The executor spends at most this on one question, some 0.1 s. A longer one goes to a worker.
RENDER_STEPS_MAX = 100_000

USER_ERRORS = (pebble.TemplateError, PropertyError, InputError)


class Failure(Exception):
    """A flow's own fault, such as a template that cannot be rendered. The message is ready to travel."""


@dataclass(slots=True)
class Asked:
    tenant: str
    flow: Flow
    task: Task
    argument: Any
    variables: Mapping[str, Any]  # Sealed and stored values are not opened yet.
    vault: Vault
    host: pebble.Host
    catalog: Catalog
    as_of: int
    printer: pebble.Printer = pebble.printed
    fence: Fence = NO_FENCE
    fence_host: Callable[[Fence], None] = lambda _fence: None  # Only a worker's host reaches outside.

    def __post_init__(self) -> None:
        self.host.dialect = self.flow.dialect

    def render(self, template: Any) -> Any:
        how = pebble.render if type(template) is str else pebble.render_value
        return how(template, Opened(self.variables, self.vault), self.host, self.printer)

    def evaluate(self, template: Any) -> Any:
        """Renders data, in which a lone expression keeps the type of its value."""
        if isinstance(template, Mapping):
            return {self.render(key): self.evaluate(each) for key, each in template.items()}
        if isinstance(template, list):
            return [self.evaluate(each) for each in template]
        if isinstance(template, str):
            return pebble.evaluate(template, Opened(self.variables, self.vault), self.host)
        return template

    def with_nulls(self) -> "Asked":
        """Renders a value that is handed on as data, where a map must keep its null values."""
        return replace(self, printer=pebble.printed_with_nulls)

    @contextmanager
    def for_another(self, flow: Flow, fence: Fence) -> Iterator["Asked"]:
        """Renders a listener's or a child's templates in its dialect, and lends them no wider fence."""
        self.fence_host(fence)
        try:
            is_alike = flow.dialect == self.flow.dialect
            yield self if is_alike else replace(self, flow=replace(self.flow, dialect=flow.dialect))
        finally:
            self.host.dialect = self.flow.dialect
            self.fence_host(self.fence)

    def seeing(self, **variables: Any) -> "Asked":
        return replace(self, variables=ChainMap(variables, self.variables))  # type: ignore[arg-type]

    def get(self, name: str, annotation: Any, default: Any = None) -> Any:
        """One of the task's properties, rendered and typed."""
        if (template := self.task.properties.get(name)) is None:
            return default
        try:
            value = convert(self.render(template), annotation | None)
        except PropertyError as error:
            raise PropertyError(f"`{name}`: {error}") from None
        return default if value is None else value

    def test(self, template: Any) -> bool:
        return pebble.is_true(pebble.to_text(self.render(template)))

    @contextmanager
    def apart(self) -> Iterator[None]:
        """Inside this block, only the secrets that are met inside it make a value sealed."""
        before = set(self.vault.secrets)
        self.vault.secrets.clear()
        try:
            yield
        finally:
            self.vault.secrets |= before

    def kept(self, template: Any, *, is_entry: bool = False) -> Any:
        """Renders a value, and seals each value of a map by itself if it needs to be.

        An entry of a map is left out if its template writes nothing.
        """
        if isinstance(template, Mapping):
            entries = (
                (self._key(self.render(key)), self.kept(each, is_entry=True))
                for key, each in template.items()
                if each is not None
            )
            return {key: value for key, value in entries if value is not None}
        if not self.vault.secrets:
            return self._sealed(template, is_entry)
        with self.apart():
            return self._sealed(template, is_entry)

    def _sealed(self, template: Any, may_be_null: bool) -> Any:
        if not (may_be_null and type(template) is str):
            return self.vault.seal(self.render(template))
        text = pebble.render_or_null(template, Opened(self.variables, self.vault), self.host, self.printer)
        return None if text is None else self.vault.seal(text)

    def kept_map(self, template: Any) -> dict[str, Any]:
        """Does as `kept`, for a property that is a map or renders to the JSON of one."""
        if isinstance(template, Mapping):
            kept: dict[str, Any] = self.kept(template)
            return kept
        with self.apart():
            entries = convert(self.render(template or {}), dict[str, Any])
            return {self._key(key): self.vault.seal(each) for key, each in entries.items()}

    def _key(self, key: Any) -> Any:
        if isinstance(key, str) and self.vault.holds_secret(key) and key not in self.flow.source:
            raise PropertyError("a key of this map holds a secret, and only values can be encrypted")
        return key

    def line(self, text: str) -> str:
        """Makes text ready for the log."""
        return log_line(self.vault, text)

    def labels(self, template: Any) -> dict[str, str]:
        """Labels are searched as plain text, so one made from a secret is blanked."""
        if isinstance(template, Mapping | list) and len(template) > 1:
            parts = (
                [dict([each]) for each in template.items()]
                if isinstance(template, Mapping)
                else [[each] for each in template]
            )
            return check_labels({key: value for part in parts for key, value in self.labels(part).items()})
        with self.apart():
            labels = as_labels(self.render(template))
            return check_labels(dict.fromkeys(map(self._key, labels), MASK) if self.vault.secrets else labels)


@dataclass(frozen=True, slots=True)
class Question:
    name: str
    answer: Callable[[Asked], Any]
    templates: Callable[[Asked], Any]  # All that `answer` might render. A job carries what they name.
    author: Callable[[Asked], Flow]  # They are in this flow's dialect.

    def __call__(self, asked: Asked) -> Any:
        try:
            return self.answer(asked)
        except USER_ERRORS as error:
            raise Failure(asked.line(str(error))) from None


def question(
    templates: Callable[[Asked], Any] = lambda asked: asked.task.properties,
    author: Callable[[Asked], Flow] = lambda asked: asked.flow,
) -> Callable[[Callable[[Asked], Any]], Question]:
    return lambda answer: Question(answer.__name__, answer, templates, author)


def core_host(now: int, seed: str | Callable[[], str], dialect: pebble.Dialect = "1.3") -> pebble.Host:
    host = pebble.Host(to_datetime(now), seed, steps=RENDER_STEPS_MAX)
    host.dialect = dialect
    return host


def log_line(vault: Vault, text: str) -> str:
    text = vault.mask(text)
    if len(text) > LINE_CHARACTERS_MAX:
        text = f"{text[:LINE_CHARACTERS_MAX]}… ({len(text) - LINE_CHARACTERS_MAX:,} more characters)"
    return vault.seal_text(text)


def label_objection(labels: dict[str, str]) -> str | None:
    if size_of(labels) > LABEL_BYTES_MAX:
        return f"An execution's labels may take {LABEL_BYTES_MAX:,} bytes in all"
    return None


def check_labels(labels: dict[str, str]) -> dict[str, str]:
    if objection := label_objection(labels):
        raise PropertyError(objection)
    return labels


def input_templates(inputs: tuple[Input, ...]) -> list[Any]:
    return [[each.defaults, each.properties] for each in inputs]


def condition_templates(conditions: tuple[Condition, ...]) -> list[Any]:
    return [[each.properties, condition_templates(each.conditions)] for each in conditions]
