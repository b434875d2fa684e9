"""Ids derive from what is already known, so a replayed step makes the same ones."""

from base64 import b64encode
from hashlib import blake2b

_RUN = "r"


def derived_id(*origin: object) -> str:
    """Returns 22 letters and digits, like Kestra's ids."""
    digest = blake2b("/".join(map(str, origin)).encode(), digest_size=18).digest()
    return b64encode(digest, b"xy")[:22].decode()


def successor_id(execution_id: str, epoch: int) -> str:
    """Returns the id of the new execution that retries this one."""
    return derived_id(execution_id, epoch, "retry")


def task_run_id(execution_id: str, number: int) -> str:
    return f"{execution_id}{_RUN}{number}"


def task_run_number(execution_id: str, run_id: str) -> int | None:
    number = run_id.removeprefix(execution_id + _RUN)
    return int(number) if number != run_id and number.isdecimal() and len(number) < 18 else None


def owner_of_task_run(run_id: str) -> str | None:
    """Returns the id of its execution, if this has the form of a task run's id."""
    execution_id = run_id.rpartition(_RUN)[0]
    return execution_id if execution_id and task_run_number(execution_id, run_id) else None


def digest_of_key(text: str) -> str:
    return derived_id(text.encode(errors="replace").decode())
