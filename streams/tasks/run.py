"""Runs one task: from its type and unrendered properties to how it ended."""

from collections.abc import Coroutine, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

from streams import exact_json
from streams.flow.properties import PropertyError, convert
from streams.flow.unquoted import resolved
from streams.pebble import TemplateError
from streams.storage import StorageError
from streams.storage.errors import WrongStorage
from streams.tasks.context import Context
from streams.tasks.errors import Cancelled, TaskError, without_value
from streams.tasks.installed import find_plugin
from streams.tasks.plugin import Parameter, Plugin


class Outcome(NamedTuple):
    state: Literal["SUCCESS", "WARNING", "FAILED"]
    outputs: dict[str, Any] | None = None
    error: str | None = None


def run_task(plugin: str, properties: Mapping[str, Any], context: Context) -> Outcome:
    """Runs a task of the named type. It never raises: whatever goes wrong is a FAILED outcome."""
    try:
        return _run(find_plugin(plugin), properties, context)
    except Cancelled:
        return Outcome("FAILED", error="the task was cancelled")
    except (TaskError, TemplateError, StorageError, WrongStorage, PropertyError) as error:
        return Outcome("FAILED", error=str(error))
    except BaseException as error:  # A plugin may call sys.exit.
        return Outcome("FAILED", error=_describe_crash(error))


def _run(plugin: Plugin, properties: Mapping[str, Any], context: Context) -> Outcome:
    context.fence.check_type(plugin.spec.type, *plugin.spec.aliases)
    if plugin.spec.is_java:
        context.fence.check_privilege("java")
    # A deploy refuses unknown properties; those seen here came from `pluginDefaults` for a whole family.
    for name in properties:
        if name in plugin.spec.ignored:
            context.log("WARN", f"`{name}` has no effect: {plugin.spec.ignored[name]}")
    extra = plugin.variables(context) if plugin.variables else None
    arguments = _arguments(plugin.parameters, properties, context, extra)
    if "taskCache" in properties:
        return _call_unless_cached(plugin, arguments, context, properties["taskCache"], extra or {})
    return _call(plugin, arguments, context)


def _call_unless_cached(
    plugin: Plugin, arguments: dict[str, Any], context: Context, written: Any, extra: Mapping[str, Any]
) -> Outcome:
    from streams.tasks.cache import Settings, TaskCache

    settings = read_property(context, "taskCache", written, Settings | None)
    if not settings or not settings.enabled:
        return _call(plugin, arguments, context)
    # A task that renders for itself depends on the variables too. A job has only those that it names.
    variables = context.variables if _renders_for_itself(plugin.parameters) else None
    cache = TaskCache(context, settings.ttl, [plugin.spec.type, arguments, variables], extra)
    if cached := cache.load():
        context.log("INFO", f"the task is not run: its outputs were cached at {cached.at:%F %T} UTC")
        return Outcome("SUCCESS", cached.outputs)
    with cache.watching():
        outcome = _call(plugin, arguments, context)
    if outcome.state == "SUCCESS":
        cache.save(outcome.outputs)
    return outcome


def _renders_for_itself(parameters: tuple[Parameter, ...]) -> bool:
    return any(not each.rendered or _renders_for_itself(each.members or ()) for each in parameters)


def _call(plugin: Plugin, arguments: dict[str, Any], context: Context) -> Outcome:
    try:
        outputs = plugin.function(context, **arguments)
        if plugin.is_async:
            outputs = _run_async(outputs, context)
    except TaskError as error:
        return Outcome("FAILED", _as_json(error.outputs), str(error))
    context.check_cancelled()
    return Outcome("WARNING" if context.warned else "SUCCESS", _as_json(outputs))


def _arguments(
    parameters: tuple[Parameter, ...],
    properties: Mapping[str, Any],
    context: Context,
    extra: Mapping[str, Any] | None,
) -> dict[str, Any]:
    arguments = {}
    for parameter in parameters:
        name, declared = parameter.property_name, parameter.property
        if parameter.members is not None:
            members = _arguments(parameter.members, properties, context, extra)
            arguments[parameter.name] = declared.annotation(**members)
        elif (written := properties.get(name)) is not None:
            value = read_property(context, name, written, declared.annotation, parameter.rendered, extra)
            if parameter.narrows and not value:
                raise TaskError(f"`{name}` is empty; leave it out to purge them all")
            arguments[parameter.name] = value
        elif declared.required:
            raise TaskError(f"the property `{name}` is required")
    return arguments


def read_property(
    context: Context,
    name: str,
    written: Any,
    annotation: Any,
    rendered: bool = True,
    extra: Mapping[str, Any] | None = None,
) -> Any:
    """Renders a property, and converts it to its type."""
    written = resolved(written, annotation)
    try:
        return convert(context.render(written, extra) if rendered else written, annotation)
    except TemplateError as error:
        raise TaskError(f"the property `{name}` cannot be rendered: {error}") from None
    except PropertyError as error:
        reason = without_value(error) if context.secrets_used else error
        raise TaskError(f"the property `{name}` is wrong: {reason}") from None


def _run_async(work: Coroutine[Any, Any, Any], context: Context) -> Any:
    import asyncio

    async def until_cancelled() -> Any:
        running = asyncio.ensure_future(work)
        with context.on_cancel(lambda: running.get_loop().call_soon_threadsafe(running.cancel)):
            return await running

    try:
        return asyncio.run(until_cancelled())
    except asyncio.CancelledError:
        raise Cancelled from None


def _as_json(outputs: object) -> dict[str, Any] | None:
    """Passes outputs through JSON, so that nothing leaves a task that a record could not carry."""
    if outputs is None:
        return None
    try:
        return exact_json.decode(exact_json.encode(outputs), type=dict[str, Any])
    except (TypeError, ValueError, RecursionError) as error:
        raise TaskError(f"the task's outputs must be a map of JSON values: {error}") from None


def _describe_crash(error: BaseException) -> str:
    import traceback

    frame = traceback.extract_tb(error.__traceback__)[-1]
    summary = traceback.format_exception_only(error)[-1].strip()
    return f"{summary} (in {frame.name}, {Path(frame.filename).name} line {frame.lineno})"
