"""Finds the files of a storage copied from Kestra that would be passed over without a word.

Kestra keeps the first version of a namespace file under its name and later ones as NAME.v2 and so on, and
its keys as NAME.ion. Only its database says which version is current, so they cannot be converted here.
"""

import re
import shlex
from collections.abc import Collection

from streams.storage.errors import StorageError

_VERSION = re.compile(r"(.+/_files/.+)\.v(?:[2-9]|[1-9]\d+)", re.DOTALL)
_KEY = re.compile(r"(?!.*/_files/).+/_kv/[^/]+\.ion(\.v\d+)?", re.DOTALL)


def looks_like_version(path: str) -> bool:
    return bool(_VERSION.fullmatch(path))


def passed_over(paths: Collection[str]) -> set[str]:
    versions = {path for path in paths if (match := _VERSION.fullmatch(path)) and match[1] in paths}
    return versions | set(filter(_KEY.fullmatch, paths))


def refusal(storage: str, paths: Collection[str]) -> StorageError:
    if version := next(filter(None, map(_VERSION.fullmatch, sorted(paths))), None):
        cause = (
            f"Kestra keeps a newer version of a file as {version[0]}, and Headrace would run the oldest, "
            f"{version[1]}"
        )
    else:
        cause = f"Headrace would not see the key in {min(paths)}"
    return StorageError(
        f"The storage {storage} looks copied from Kestra: {cause} ({len(paths):,} in all). "
        "Start on an empty storage, and run `headrace import --from KESTRA_URL`, or else "
        f"`headrace import --from flows.zip --from-storage {shlex.quote(storage)}`. "
        "If the files are meant as they are, run `headrace adopt storage`."
    )
