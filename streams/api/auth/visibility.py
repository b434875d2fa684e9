"""What a caller is shown. Only a caller who could deploy a flow that prints a secret may see one."""

import re
from contextlib import suppress
from itertools import filterfalse
from typing import Any

from streams.flow.masking import MASK, PIECE_CHARACTERS_MIN
from streams.flow.model import Flow
from streams.flow.vault import SEALED, STORED, Vault, is_hidden, quoted
from streams.pebble import TemplateError, is_template

HIDDEN_KEY = "hidden-from-readers"

_BEFORE_A_KEY = r"""\bkey["']?\s*:\s*(?:[>|][-+]?\s+)?["']?"""
_CREDENTIAL = re.compile(
    r"token|secret|signature|passw|credential|hmac|jwt|auth(?!ors?\b)|(?<!idempotency)[-_]key\b|api.?key",
    re.IGNORECASE,
)
# Any other header may carry a credential under a name that says nothing.
_HARMLESS_HEADER = re.compile(
    r"accept.*|content-.*|host|connection|user-agent|traceparent|x-forwarded-.*|x-request-id|.*-event",
    re.IGNORECASE,
)


def opened(vault: Vault, value: Any) -> Any:
    """Opens sealed and stored values. One whose key or file is lost stays as it is, and hides no other."""
    if isinstance(value, list):
        return [opened(vault, each) for each in value]
    if isinstance(value, dict):
        return {key: opened(vault, each) for key, each in value.items()}
    with suppress(TemplateError, ValueError, TypeError):
        return vault.reveal(value) if is_hidden(value) else value
    return value


def masked(vault: Vault, value: Any, *, is_sender: bool) -> Any:
    """Opens stored values and masks sealed ones. `is_sender` is true for a webhook's own caller."""
    if isinstance(value, list):
        return [masked(vault, each, is_sender=is_sender) for each in value]
    if isinstance(value, dict):
        shown = {key: masked(vault, each, is_sender=is_sender) for key, each in value.items()}
        if str(value.get("type")).endswith(".Webhook") and isinstance(shown.get("variables"), dict):
            shown["variables"] = _without_credentials(shown["variables"], is_sender=is_sender)
        return shown
    if isinstance(value, str) and value.startswith(SEALED):
        return MASK
    if isinstance(value, str) and value.startswith(STORED):
        with suppress(TemplateError):
            return masked(vault, vault.load(value), is_sender=is_sender)
        return value
    return opened(vault, value)


def blotted(vault: Vault, value: Any) -> Any:
    """Removes from an opened value the secrets that the vault met while it opened it."""
    if isinstance(value, list):
        return [blotted(vault, each) for each in value]
    if isinstance(value, dict):
        return {vault.mask(key): blotted(vault, each) for key, each in value.items()}
    return vault.mask(value) if isinstance(value, str) else value


def packed_pairs(vault: Vault, pairs: dict[str, list[str]]) -> dict[str, Any]:
    """Packs a webhook's headers or parameters, and seals the credentials if the installation has a key."""
    packed: dict[str, Any] = quoted(pairs)
    for name in filter(_CREDENTIAL.search, pairs):
        vault.secrets = {each for each in _with_last_words(pairs[name]) if len(each) >= PIECE_CHARACTERS_MIN}
        with suppress(TemplateError):
            packed[name] = vault.seal(pairs[name])
    vault.secrets = set()
    return packed


def without_webhook_keys(source: str, flow: Flow | None) -> str:
    """Returns a flow's source without the keys with which a reader could start it.

    A flow that does not load may do so again, and then any `key` may be a webhook's.
    """
    if flow:
        keys = {str(each.properties["key"]).strip() for each in flow.triggers if each.kind == "webhook"}
    else:
        keys = set(re.findall(rf"""{_BEFORE_A_KEY}([^\s"',}}]+)""", source))
    for key in sorted(filterfalse(is_template, keys), reverse=True):
        source, count = re.subn(rf"({_BEFORE_A_KEY}){re.escape(key)}(?![\w-])", rf"\g<1>{HIDDEN_KEY}", source)
        source = source if count else source.replace(key, HIDDEN_KEY)
        # A description or a comment often shows the webhook's address.
        source = re.sub(rf"(/webhook/[^/\n]+/[^/\n]+/){re.escape(key)}", rf"\g<1>{HIDDEN_KEY}", source)
    return source


def _with_last_words(values: list[str]) -> list[str]:
    """Adds each value's last word, since the token of `Bearer TOKEN` can show up alone."""
    return [*values, *(each.rpartition(" ")[2] for each in values)]


def _without_credentials(variables: dict[str, Any], *, is_sender: bool) -> dict[str, Any]:
    def is_shown(header: str) -> bool:
        return not _CREDENTIAL.search(header) and (is_sender or bool(_HARMLESS_HEADER.fullmatch(header)))

    headers, parameters = variables.get("headers", {}), variables.get("parameters", {})
    return variables | {
        "headers": {name: each if is_shown(name) else [MASK] for name, each in headers.items()},
        "parameters": {
            name: [MASK] if name == "key" or _CREDENTIAL.search(name) else each
            for name, each in parameters.items()
        },
    }
