"""Secrets, from `SECRET_*` variables, a directory or a store. Each belongs to a tenant or to a namespace."""

import base64
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Protocol

from streams.storage.errors import StorageError

UNSCOPED_TENANT = "main"  # It alone sees the variables, and the files at the top of the directory.

_PREFIX = "SECRET_"
_STORES = {"vault": "streams.storage.hashicorp:HashicorpVault"}
_FILE_NAME = re.compile(r"\w[\w.-]{0,254}", re.ASCII)


class SecretStore(Protocol):
    """A service that holds secrets. Any thread may call it."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        """Takes the rest of `secretStore`, and raises ValueError if that is wrong. It must not connect."""

    @property
    def private_paths(self) -> Sequence[Path]:
        """The files with its credentials, which are hidden from a flow's code."""

    def find(self, tenant: str, namespace: str | None, key: str) -> str | None:
        """Returns the secret of exactly that scope, or None. It raises if it cannot tell."""


def open_store(options: Mapping[str, Any]) -> SecretStore:
    """`type` is `vault`, or `MODULE:CLASS`. Raises ValueError."""
    rest = dict(options)
    name = str(rest.pop("type", ""))
    try:
        kind: type[SecretStore] = resolve_name(_STORES.get(name, name))
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(f"`type` must be vault or MODULE:CLASS ({error})") from None
    return kind(rest)


class Secrets:
    """Each use looks a secret up, so that a rotated one needs no restart."""

    def __init__(
        self, environ: Mapping[str, str], directory: Path | None = None, store: SecretStore | None = None
    ) -> None:
        if directory is not None and not directory.is_dir():
            raise StorageError(f"the secrets directory {directory} does not exist")
        self._variables = {name.upper(): value for name, value in environ.items() if name.startswith(_PREFIX)}
        self._directory = directory
        self._store = store

    def get(
        self,
        tenant: str,
        namespace: str,
        key: str,
        of_namespace: str | None = None,
        check: Callable[[str | None], None] = lambda _scope: None,
    ) -> str:
        """Returns the nearest secret that a flow of the namespace may see. Keys ignore case.

        The search starts at `of_namespace`, if the flow has named one. `check` may refuse the scope in which
        it ends, which is None for the tenant.
        """
        for scope in (*_lineage(of_namespace or namespace), None):
            if (secret := self._find(tenant, scope, key)) is not None:
                if scope and scope not in _lineage(namespace):
                    raise StorageError(f"the secret {key!r} of {scope} is not for the flows of {namespace}")
                check(scope)
                return secret
        variable, is_unscoped = _PREFIX + key.upper(), tenant == UNSCOPED_TENANT
        if is_unscoped and variable in self._variables:
            check(None)
            return _decode(variable, self._variables[variable])
        if is_unscoped and (file := self._file(key)):
            check(None)
            return _read(file)
        otherwise = f"set {variable} to its base64, or " if is_unscoped else ""
        raise StorageError(
            f"cannot find the secret {key!r}: {otherwise}put its text in "
            f"{self._directory or 'SECRETS_DIR'}/{tenant}/{key}, or for this namespace alone in "
            f"{tenant}/{namespace}/{key} there" + (", or in the secret store" if self._store else "")
        )

    def _find(self, tenant: str, scope: str | None, key: str) -> str | None:
        folders = [tenant, scope] if scope else [tenant]
        if file := self._file(key, *folders):
            return _read(file)
        is_named_well = all(map(_FILE_NAME.fullmatch, (key, *folders)))
        return self._store.find(tenant, scope, key) if self._store and is_named_well else None

    def _file(self, key: str, *folders: str) -> Path | None:
        if self._directory is None or not all(map(_FILE_NAME.fullmatch, (key, *folders))):
            return None
        if not (folder := self._directory.joinpath(*folders)).is_dir():
            return None
        file = folder / nearest_spelling(key, (path.name for path in folder.iterdir() if path.is_file()))
        return file if file.is_file() else None


def nearest_spelling(key: str, names: Iterable[str]) -> str:
    """Returns the name that is the key in some case, the key's own if possible, or else the key."""
    matches = (name for name in names if name.upper() == key.upper())
    return min(matches, key=lambda name: (name != key, name), default=key)


def _lineage(namespace: str) -> Iterator[str]:
    """Yields the namespace, and then each one above it."""
    while namespace:
        yield namespace
        namespace = namespace.rpartition(".")[0]


def _decode(variable: str, encoded: str) -> str:
    # The `base64` command wraps its lines, and Kestra takes a value without its padding.
    digits = "".join(encoded.split()).rstrip("=")
    try:
        return base64.b64decode(digits + "=" * (-len(digits) % 4), validate=True).decode()
    except ValueError:
        raise StorageError(
            f"{variable} is not the base64 of UTF-8 text; make it with `printf %s VALUE | base64`"
        ) from None


def _read(file: Path) -> str:
    try:
        text = file.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise StorageError(f"the secret in {file} is not UTF-8 text") from None
    # An editor ends a password with a newline that is no part of it, while a PEM key needs its last one.
    line = text.removesuffix("\n").removesuffix("\r")
    return text if "\n" in line else line
