"""Follows the access file. A wrong one may hold back a revocation, so operators must hear of it."""

import asyncio
import logging

from prometheus_client import Gauge
from starlette.concurrency import run_in_threadpool

from streams.api.auth.auditing import Auditor
from streams.api.auth.policy import PolicyFile
from streams.user_files import BadFile

logger = logging.getLogger(__name__)

RELOAD_SECONDS = 1.0
IS_WRONG = Gauge("headrace_access_file_wrong", "1 while the last good form of the access file holds")

_ACTION = "ReadAccessFile"
# Every tenant sees this, and the cause may quote the file.
_FAULT = "The access file cannot be used, so its last good form holds. The log and the audit trail say why."


async def follow(policy: PolicyFile, auditor: Auditor, faults: dict[str, str]) -> None:
    """Runs until it is cancelled. No request waits for a reading, which may take seconds."""
    while True:
        await asyncio.sleep(RELOAD_SECONDS)
        try:
            has_changed = await run_in_threadpool(policy.read_if_changed)
        except (OSError, BadFile) as error:
            logger.error("The access file cannot be used, so its last good form holds: %s", error)
            faults["access"] = _FAULT
            IS_WRONG.set(1)
            await auditor.note(None, _ACTION, "REFUSED", cause=str(error))
            continue
        if has_changed:
            logger.info("The access file %s has been read again", policy.file)
            faults.pop("access", None)
            IS_WRONG.set(0)
            await auditor.note(None, _ACTION)
