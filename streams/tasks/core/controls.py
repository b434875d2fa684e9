"""`execution.Resume` and `trigger.Toggle`."""

from typing import Annotated

import msgspec

from streams.flow.unquoted import TextOrAny
from streams.tasks import Context, TaskError, task
from streams.tasks.controls import OpenPause

_CORE = "io.kestra.plugin.core."

# A template that has left a name empty must not make the task act on its own flow or execution.
Name = Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,149}$(?!\n)")]
Id = Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,99}$(?!\n)")]


@task(_CORE + "execution.Resume")
def resume(
    context: Context,
    *,
    execution_id: Id = "",
    namespace: Name = "",
    flow_id: Name = "",
    inputs: dict[str, TextOrAny] | None = None,
) -> None:
    """Resumes a paused execution, by default this one."""
    execution_id, is_repeat = execution_id or context.identity.execution_id, context.note is not None
    if is_repeat:
        pause = msgspec.convert(context.note, OpenPause)
    else:
        pause = context.controls.open_pause(execution_id)
        if namespace not in ("", pause.namespace) or flow_id not in ("", pause.flow_id):
            raise TaskError(f"the execution {execution_id} is of the flow {pause.namespace}.{pause.flow_id}")
        # By a later delivery the execution may be at its next pause, which this task must leave alone.
        context.leave_note(msgspec.structs.asdict(pause))
    if not context.controls.resume(pause, inputs or {}) and not is_repeat:
        raise TaskError(f"the execution {execution_id} has been resumed or ended meanwhile")


@task(_CORE + "trigger.Toggle", aliases=["io.kestra.core.tasks.trigger.Toggle"])
def toggle(
    context: Context, *, trigger: Name, namespace: Name = "", flow_id: Name = "", enabled: bool = False
) -> None:
    """Switches a schedule, or a trigger from outside, on or off. By default it is one of this flow's."""
    own = context.identity
    context.controls.switch_trigger(
        namespace or own.namespace, flow_id or own.flow_id, trigger, enabled=enabled
    )
