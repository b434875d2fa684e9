"""Renders templates, alone or throughout a nested value."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from streams.pebble.cache import SourceCache
from streams.pebble.compiler import compile_template
from streams.pebble.dialects import DIALECTS, Dialect
from streams.pebble.errors import LimitExceeded, TemplateError, Undefined, excerpt
from streams.pebble.host import Host
from streams.pebble.limits import MAX_RENDER_PASSES, Budget, check_nesting
from streams.pebble.printing import plain, printed
from streams.pebble.renderer import Printer, Renderer, Template, Visible, WatchedRenderer
from streams.pebble.signatures import FUNCTIONS, anything, boolean, optional
from streams.pebble.syntax.parser import parse
from streams.pebble.syntax.raw import without_raw_tags
from streams.pebble.values import List, weigh

_PARSE_STEPS_PER_NODE = 30


def _build(dialect: Dialect, source: str) -> tuple[Template, int]:
    template = compile_template(parse(source, dialect))
    return template, template.main.size


def _has_one_part(dialect: Dialect, source: str) -> tuple[bool, int]:
    return len(parse(source, dialect).children) == 1, 1


TEMPLATES = {dialect: SourceCache(partial(_build, dialect)) for dialect in DIALECTS}
_HAS_ONE_PART = {dialect: SourceCache(partial(_has_one_part, dialect)) for dialect in DIALECTS}


def is_template(text: str) -> bool:
    return "{" in text and ("{{" in text or "{%" in text or "{#" in text)


def check(source: str, dialect: Dialect = "1.3") -> None:
    """Raises `TemplateError` if the source cannot be parsed."""
    if is_template(source):
        try:
            TEMPLATES[dialect][source]
        except RecursionError:
            raise _out_of_stack() from None


def render(source: str, variables: Mapping[str, Any], host: Host, printer: Printer = printed) -> str:
    # This is `is_template`, written out to spare the hot path a call.
    if "{" not in source or not ("{{" in source or "{%" in source or "{#" in source):
        return source
    try:
        template = TEMPLATES[host.dialect][source]
        watch = host.watch()
        renderer = (
            WatchedRenderer(variables, host, template, watch)
            if watch
            else Renderer(variables, host, template)
        )
        renderer.print, allowed = printer, renderer.steps
        try:
            text: str = template.main.evaluate(renderer)
        finally:
            host.spent += allowed - renderer.steps
            if watch:
                watch.end()
    except Undefined as undefined:
        raise _not_found(undefined, source) from None
    except RecursionError:
        raise _out_of_stack() from None
    return without_raw_tags(renderer, text) if "{%" in text else text


def evaluate(source: str, variables: Mapping[str, Any], host: Host) -> Any:
    """The JSON value of a template that is one `{{ expression }}` and no more, and the text of any other."""
    check(source, host.dialect)
    if not (source.startswith("{{") and source.endswith("}}") and _HAS_ONE_PART[host.dialect][source]):
        return render(source, variables, host)
    values = []

    def keep(budget: Budget, value: Any) -> str:
        weigh(budget, value)
        values.append(plain(value))
        return ""

    text = render(source, variables, host, keep)
    return values[0] if values else text  # A value that is text never reaches the printer.


def _not_found(undefined: Undefined, source: str) -> TemplateError:
    expression = excerpt(source, 500)
    return TemplateError(
        f"Unable to find `{undefined.name}` used in the expression `{expression}` at line {undefined.line}"
    )


def _out_of_stack() -> LimitExceeded:
    return LimitExceeded("The template or its variables go deeper than the limit of the stack")


def render_or_null(
    source: str, variables: Mapping[str, Any], host: Host, printer: Printer = printed
) -> str | None:
    """None if the template writes nothing: its expressions are all null, or its tags leave no text."""
    nulls = 0

    def counting(budget: Budget, value: Any) -> str:
        nonlocal nulls
        nulls += value is None
        return printer(budget, value)

    if (text := render(source, variables, host, counting)) or not source:
        return text
    return None if "{%" in source or nulls == source.count("{{") else text


def render_value(value: Any, variables: Mapping[str, Any], host: Host, printer: Printer = printed) -> Any:
    """Renders every text in nested maps and lists, keys included. Of two equal keys the first wins."""

    def render_text(text: str) -> str:
        return render(text, variables, host, printer)

    return _through(value, render_text, render_text, 0)


def _through(value: Any, on_text: Callable[[str], str], on_key: Callable[[str], str], levels: int) -> Any:
    if isinstance(value, str):
        return on_text(value)
    check_nesting(levels)
    if isinstance(value, List):
        return [_through(item, on_text, on_key, levels + 1) for item in value]
    if not isinstance(value, Mapping):
        return value
    rendered: dict[Any, Any] = {}
    for key, item in value.items():
        name = on_key(key) if isinstance(key, str) else key
        result = _through(item, on_text, on_key, levels + 1)
        if rendered.get(name) is None:
            rendered[name] = result
    return rendered


@FUNCTIONS.add("render", toRender=anything, recursive=optional(boolean))
def _render_function(renderer: Renderer, value: Any, recursive: bool | None) -> Any:
    def once(text: str) -> str:
        return without_raw_tags(renderer, render_pass(renderer, text))

    def repeatedly(text: str) -> str:
        for _ in range(MAX_RENDER_PASSES + 1):
            before, text = text, render_pass(renderer, text)
            if text == before:
                return without_raw_tags(renderer, text)
        raise LimitExceeded(f"Too many rendering attempts: the limit is {MAX_RENDER_PASSES}")

    weigh(renderer, value)
    return _through(value, once if recursive is False else repeatedly, once, 0)


@FUNCTIONS.add("renderOnce", toRender=anything)
def _render_once(renderer: Renderer, value: Any) -> Any:
    return _render_function(renderer, value, False)


def render_pass(renderer: Renderer, source: str) -> str:
    """Renders the source once, out of the budget of the template that asked for it."""
    renderer.spend_on_text(len(source))
    if not is_template(source):
        return source
    template = TEMPLATES[renderer.host.dialect][source]
    # Parsing is paid for on a cache hit too, or the outcome would depend on what the cache holds.
    renderer.spend(template.main.size * _PARSE_STEPS_PER_NODE + len(source) // 2)
    outer = renderer.template, renderer.scopes, renderer.variables
    renderer.template, renderer.scopes, renderer.variables = template, (), Visible(*outer[1:])
    try:
        return renderer.run(template.main, printed)
    except Undefined as undefined:
        raise _not_found(undefined, source) from None
    finally:
        renderer.template, renderer.scopes, renderer.variables = outer
