"""The sessions that `headrace login` has begun, each in a file that only this user can read."""

from contextlib import suppress
from hashlib import sha256
from pathlib import Path

import click


def folder() -> Path:
    return Path(click.get_app_dir("headrace")) / "sessions"


def saved(url: str) -> str | None:
    with suppress(OSError, UnicodeError):
        return _file(url).read_text().strip()
    return None


def save(url: str, secret: str) -> None:
    folder().mkdir(0o700, parents=True, exist_ok=True)
    _file(url).touch(0o600)
    _file(url).write_text(secret)


def forget(url: str) -> None:
    _file(url).unlink(missing_ok=True)


def _file(url: str) -> Path:
    return folder() / sha256(url.encode()).hexdigest()
