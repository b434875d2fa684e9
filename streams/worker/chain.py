"""A worker's way along a chain: from one task's result to the job of the next."""

from collections import deque
from functools import reduce
from operator import getitem
from typing import Any

from msgspec.structs import replace

from streams import exact_json
from streams.engine.executions.jobs import set_task
from streams.engine.executions.variables import pick
from streams.engine.ids import task_run_id, task_run_number
from streams.engine.questions import about_tasks
from streams.engine.questions.asking import Asked, Failure
from streams.engine.records.base import flow_key
from streams.engine.records.jobs import Follower, Job
from streams.flow.model import Flow, Kind, Task
from streams.flow.vault import Vault
from streams.installation import Installation
from streams.pebble import NeedsWorker, SteadyHost

TRIAL_STEPS_MAX = 10_000  # for all the templates between two tasks, which the executor renders in one step


class Chain:
    """One thread at a time may use it."""

    def __init__(self, installation: Installation, job: Job) -> None:
        self.is_cut = False
        self.took = 0
        self._installation = installation
        self._followers = deque(job.followers)
        self._outputs: dict[int | None, Any] = {}  # by the number of the task run

    def after(self, job: Job, outputs: Any) -> Job | None:
        """Returns the job that follows this one's success, unless only the executor can tell what does."""
        self._outputs[task_run_number(job.execution_id, job.task_run_id)] = outputs or {}
        if not self._followers or (flow := self._flow(job)) is None:
            return None
        host = SteadyHost(TRIAL_STEPS_MAX)
        while self._followers:
            follower = self._followers.popleft()
            task, variables = flow.task(follower.task_id), self._filled(follower)
            if task.kind is Kind.WORKER:
                return _job_of(follower, task, variables, job)
            if (outputs := self._try_out(job, flow, task, variables, host)) is None:
                break
            self._outputs[follower.number] = outputs
        return None

    def _flow(self, job: Job) -> Flow | None:
        catalog, key = self._installation.catalog, flow_key(job.tenant, job.namespace, job.flow_id)
        revision = catalog.revision(key, job.revision, job.catalog)
        return catalog.compile(revision, job.catalog) if revision else None

    def _filled(self, follower: Follower) -> dict[str, Any]:
        for gap in follower.gaps:
            holder = reduce(getitem, gap.place[:-1], follower.variables["outputs"])
            holder[gap.place[-1]] = pick(self._outputs[gap.source], gap.wanted)
        return follower.variables

    def _try_out(self, job: Job, flow: Flow, task: Task, variables: Any, host: SteadyHost) -> Any:
        """Returns the outputs that the executor will get too, or None if the task will not simply pass."""
        vault, catalog = Vault(self._installation.settings.cipher, job.tenant), self._installation.catalog
        asked = Asked(job.tenant, flow, task, None, variables, vault, host, catalog, job.catalog)
        try:
            answer = about_tasks.branch(asked) if task.kind is Kind.IF else about_tasks.perform(asked)
        except (Failure, NeedsWorker):
            return None
        if "error" in answer or answer.get("case", "else") != "else" or host.spent > TRIAL_STEPS_MAX:
            return None
        return exact_json.decode(exact_json.encode(answer.get("outputs", {})))


def _job_of(follower: Follower, task: Task, variables: Any, before: Job) -> Job:
    job = replace(
        before,
        position=follower.position,
        task_id=task.id,
        task_run_id=task_run_id(before.execution_id, follower.number),
        variables=variables,
        argument=None,
        pages=0,
        idempotency_key=None,
        note=None,
        ran_for=0,
    )
    set_task(job, task, task.plugin)
    return job
