"""`templating.TemplatedTask`: runs the task that a template writes."""

from collections.abc import Iterator
from typing import Annotated, Any

from streams.flow.loading.lone_task import load_task
from streams.flow.model import TEMPLATED_TASK, Kind
from streams.flow.problems import Finding
from streams.flow.properties import PropertyError
from streams.pebble import is_template
from streams.tasks import Context, TaskError, Unrendered, run_task, specs, task
from streams.tasks.errors import without_value
from streams.tasks.run import read_property


def _spec_faults(properties: dict[str, Any]) -> Iterator[Finding]:
    """What a template decides is checked when the task runs."""
    if isinstance(spec := properties.get("spec"), str) and not is_template(spec):
        try:
            load_task(spec, specs())
        except PropertyError as error:
            yield Finding(("spec",), str(error))


# The spec is rendered here, so that a `taskCache` also depends on the variables of the task that it writes.
@task(TEMPLATED_TASK[0], aliases=TEMPLATED_TASK[1:], rules=[_spec_faults])
def templated_task(context: Context, *, spec: Annotated[str, Unrendered]) -> dict[str, Any] | None:
    """Renders `spec` to the YAML of a task that runs in one go, and runs that."""
    try:
        written = load_task(read_property(context, "spec", spec, str), specs(), context.identity.dialect)
    except PropertyError as error:
        reason = without_value(error) if context.secrets_used else error
        raise TaskError(f"the property `spec` is wrong: {reason}") from None
    if written.kind is not Kind.WORKER:
        return context.controls.perform(written, spec)
    outcome = run_task(written.plugin, written.properties, context)
    if outcome.state == "FAILED":
        raise TaskError(outcome.error or "", outcome.outputs)
    return outcome.outputs
