"""Libraries that only an optional extra installs."""

import shlex
import sys
from importlib.util import find_spec

from streams.storage.errors import StorageError


def require_extra(extra: str, library: str) -> None:
    if find_spec(library) is None:
        raise StorageError(
            f"this needs the `{extra}` extra, which is not installed. In Headrace's checkout, run: "
            f"{shlex.quote(sys.executable)} -m pip install -c requirements.lock -e '.[{extra}]'"
        )
