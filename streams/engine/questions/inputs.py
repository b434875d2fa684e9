"""Inputs, checked against their declarations and made ready to travel."""

from collections.abc import Callable, Mapping
from typing import Any

from streams.engine.questions.asking import Asked
from streams.flow.inputs.resolving import resolve_inputs
from streams.flow.model import Input
from streams.flow.properties import convert
from streams.flow.vault import is_hidden, quoted
from streams.pebble import IN_INPUTS, is_template, to_text


def checked_inputs(asked: Asked, declared: tuple[Input, ...], given: Any, *, typed: bool = True) -> Any:
    """`given` may hold sealed and stored values. Whatever is made from a secret comes back sealed."""
    vault = asked.vault
    plain: dict[str, Any] = {}
    secrets: dict[str, set[str]] = {}  # The secrets behind each input that has any.
    for name, value in convert(vault.unwrapped(given) or {}, dict[str, Any]).items():
        if not isinstance(value, dict | list) and not is_hidden(value):
            plain[name] = value
            continue
        with asked.apart():
            plain[name] = vault.reveal(value, inputs_too=True)
            if vault.secrets:
                secrets[name] = set(vault.secrets)

    secret_ids = {each.id for each in declared if each.type == "SECRET"}

    def packed(values: Mapping[str, Any]) -> Any:
        values = quoted(values)
        for name in secret_ids:
            values = _changed(values, name.split("."), encrypt)
        return values

    def encrypt(value: Any) -> Any:
        opened = vault.reveal(value)
        return vault.encrypt_input(opened if isinstance(opened, str) else to_text(opened))

    def render(template: Any, so_far: Mapping[str, Any]) -> Any:
        if isinstance(template, str) and not is_template(template):
            return asked.render(template)
        with asked.apart():
            rendered = asked.seeing(inputs=packed(so_far), **{IN_INPUTS: True}).render(template)
            # `so_far` is not sealed yet, so a default that is a template may have read any of it.
            if behind := vault.secrets.union(*secrets.values()):
                secrets.update({each.id: behind for each in declared if each.defaults is template})
            return rendered

    resolved = packed(resolve_inputs(declared, plain, render=render, host=asked.host, typed=typed))
    for name, behind in secrets.items():
        if name not in secret_ids:
            with asked.apart():
                vault.secrets |= behind
                resolved = _changed(resolved, name.split("."), vault.seal_packed)
    return vault.fit(resolved)


def _changed(values: Any, path: list[str], change: Callable[[Any], Any]) -> Any:
    """Returns a copy, with the value at the path changed if there is one."""
    if not path:
        return change(values)
    if not isinstance(values, dict) or values.get(path[0]) is None:
        return values
    return values | {path[0]: _changed(values[path[0]], path[1:], change)}
