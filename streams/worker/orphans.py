"""Removes the containers and pods of attempts that ended while no worker was attached to them."""

import logging
from collections.abc import Sequence
from threading import Event

from streams.client.shared import shared_client
from streams.engine.levels import FIRST_LEVEL
from streams.engine.records.commands import Describe
from streams.installation import Installation
from streams.tasks.leftovers import Leftover, finders
from streams.worker.agent import Worker

logger = logging.getLogger(__name__)

ROUND_SECONDS = 30.0
ANSWER_SECONDS = 5.0


def collect_orphans(installation: Installation, worker: Worker, stop: Event) -> None:
    while not stop.wait(ROUND_SECONDS):
        if installation.shared_settings().level == FIRST_LEVEL:  # An older executor knows of no notes.
            continue
        for find in finders():
            try:
                found = list(find(installation.services))
                own = {each.idempotency_key for each in list(worker.running.values())}
                remove_orphans(installation, [each for each in found if each.idempotency_key not in own])
            except Exception as error:
                logger.warning("Orphans cannot be collected just now: %s", error)


def remove_orphans(installation: Installation, leftovers: Sequence[Leftover]) -> None:
    """Each was made after its note, so if the executor has no such note now, its attempt has ended."""
    if not leftovers:
        return
    executions = list({(each.tenant, each.execution_id) for each in leftovers})
    questions = [Describe(tenant=tenant, execution_id=name, notes=True) for tenant, name in executions]
    with shared_client(installation) as client:
        wanted = {key for reply in client.ask_all(questions, ANSWER_SECONDS) for key in reply.noted}
    for orphan in (each for each in leftovers if each.idempotency_key not in wanted):
        logger.info(
            "Removing %s, whose task has ended", orphan.name, extra={"executionId": orphan.execution_id}
        )
        orphan.remove()
