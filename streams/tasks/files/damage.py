"""Errors for stored files that are damaged, or are not of the form that a task was told."""

from collections.abc import Iterator
from contextlib import contextmanager

from streams.tasks.errors import TaskError


@contextmanager
def reading(uri: str, form: str) -> Iterator[None]:
    """Names the file in a library's complaint. A damaged file can make one raise almost anything."""
    try:
        yield
    except TaskError:
        raise
    except Exception as error:
        raise TaskError(f"{uri} cannot be read as {form}: {str(error) or type(error).__name__}") from None
