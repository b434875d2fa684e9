"""The kinds of difference from Kestra that random flows meet on purpose, and how to recognise each.

A kind is recognised by its cause having run, so a second difference in the same flows can hide behind it.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

import yaml

from streams.engine.records.states import FINAL
from tests.system.comparison.flows_kestra import TOO_SLOW
from tests.system.comparison.flows_outcomes import Outcome, only_in, tasks_of
from tests.system.comparison.random_flows import BROKEN, CORE

UNEXPLAINED = "UNEXPLAINED"
_STARTED = "(?!SKIPPED).*"
_HANDLERS = ("errors", "finally")


class Difference(NamedTuple):
    flows: list[dict]
    ours: list[Outcome]
    theirs: list[Outcome]
    their_error: str
    dialect: str

    @property
    def kind(self):
        if self.their_error not in ("", TOO_SLOW) and not _hangs(self):
            return UNEXPLAINED  # Kestra refused the flows
        kinds = (each for each in KINDS.items() if self.dialect == "2.0" or each[0] not in _NEW_KINDS)
        return next((name for name, kind in kinds if kind.applies(self)), UNEXPLAINED)

    def ran(self, types=r"\w+", state=r"\w+", *, among=None):
        """The tasks of those types that have a run in that state, in either engine."""
        runs = (run for each in (*self.ours, *self.theirs) for run in each.runs)
        names = {run.task for run in runs if re.fullmatch(state, run.state)}
        tasks = tasks_of(self.flows if among is None else among)
        return [task for task in tasks if task["id"] in names and re.search(rf"\.({types})$", task["type"])]

    def retried(self, tasks):
        """Whether Headrace tried one of those tasks again."""
        names = {task["id"] for task in tasks}
        return any(run.attempts > 1 and run.task in names for each in self.ours for run in each.runs)

    def parts(self, *keys):
        """Those properties of the flows, and of the tasks that ran."""
        return [node[key] for node in (*self.flows, *self.ran()) for key in keys if key in node]

    def __str__(self):
        source = yaml.safe_dump_all(self.flows, sort_keys=False, default_flow_style=None, width=110)
        lines = [re.sub(rf"{re.escape(CORE)}\w+\.", "", source).rstrip()]
        for engine, these, those in ("Headrace", self.ours, self.theirs), ("Kestra", self.theirs, self.ours):
            shared = {run for each in those for run in each.runs}
            for each in only_in(these, those):
                runs = ", ".join(run.task if run in shared else str(run) for run in each.runs)
                lines.append(f"    {engine}: {each.flow} {each.state} {each.outputs}{each.labels} {runs}")
        return "\n".join([*lines, self.their_error]).rstrip()


class Kind(NamedTuple):
    reason: str
    applies: Callable[[Difference], object]


def _hangs(found):
    return "shut down" in found.their_error or not all(each.is_final for each in found.theirs)


def _retry_meets_handlers(found):
    for node in (*found.flows, *found.ran()):
        main = {key: value for key, value in node.items() if key not in (*_HANDLERS, "afterExecution")}
        inherits = [task for task in tasks_of(main) if "retry" not in task]
        if "errors" in node and found.retried(inherits):
            return True
        if "afterExecution" in node and found.retried(task for task in node["tasks"] if _is_leaf(task)):
            return True
    return False


def _is_leaf(task):
    return len(list(tasks_of(task))) == 1


def _goes_on_after_exit(found):
    ours, theirs = ({run.task for each in side for run in each.runs} for side in (found.ours, found.theirs))
    return found.ran("Exit", _STARTED) and theirs > ours


def _ends_again(found):
    after = found.parts("afterExecution")
    return found.ran("Exit", _STARTED, among=after) or found.ran("Pause", "CANCELLED", among=after)


def _leaves_runs_open(found):
    is_open = any(run.state not in FINAL for each in found.theirs for run in each.runs)
    is_cancelled = found.ran("Pause", "CANCELLED", among=found.parts(*_HANDLERS))
    return is_cancelled or (is_open and found.ran("Pause|Exit", _STARTED))


def _ignores_leniency(found):
    failed, warned = (
        found.ran("SetVariables|Labels|Pause|LoopUntil", "FAILED"),
        found.ran("AllowFailure|Pause", "WARNING"),
    )
    return any("allowFailure" in task for task in failed) or any("allowWarning" in task for task in warned)


def _has_more_runs(found):
    return sum(len(each.runs) for each in found.theirs) > sum(len(each.runs) for each in found.ours)


def _branch_changed(found):
    failed = {task["id"] for task in found.ran("If|Switch", "FAILED")}
    ours, theirs = ({run for each in side for run in each.runs} for side in (found.ours, found.theirs))
    return found.ran("SetVariables") and {run.task for run in ours - theirs} & failed


def _blames_outputs(found):
    calls = {task["id"] for task in found.ran("Subflow")}
    ours, theirs = _runs(found.ours, calls), _runs(found.theirs, calls)
    bare = {run.task for run in theirs - ours if run.state in ("FAILED", "WARNING") and not run.outputs}
    return any('"state": "FAILED"' in run.outputs for run in ours if run.task in bare)


def _starts_a_subflow_twice(found):
    has_only_more = not only_in(found.ours, found.theirs)
    return has_only_more and found.ran("Subflow", among=found.ran("LoopUntil"))


def _ends_empty_before_finally(found):
    for task in found.ran("If|ForEach|EachSequential|EachParallel", _STARTED):
        main = [task.get(key, []) for key in ("tasks", "then", "else")]
        if "finally" in task and not found.ran(among=main):
            return True
    return False


def _runs(side, names):
    return {run for each in side for run in each.runs if run.task in names}


def _skips_a_loop(found):
    guarded = {task["id"] for task in found.ran("Loop", "SKIPPED|FAILED") if "runIf" in task}
    return _runs(found.ours, guarded) != _runs(found.theirs, guarded)


def _counts_a_pass_twice(found):
    return any('"runningIterations": -' in run.outputs for each in found.theirs for run in each.runs)


def _differs_only_in_order(found):
    ours, theirs = (
        [each._replace(runs=sorted(each.runs)) for each in side] for side in (found.ours, found.theirs)
    )
    return ours == theirs and found.ran("WorkingDirectory")


def _reads_tasks_in_a_nested_loop(found):
    inner = (each for task in found.ran("Loop") for each in found.ran("Loop", among=list(task.values())))
    return any(re.search(r"tasks\.t[0-9]", str(each)) for each in inner)


def _reads_tasks_in_a_directory(found):
    directories = found.ran("WorkingDirectory")
    return any(f"tasks.{task['id']}" in str(each) for each in directories for task in each["tasks"])


def _outlives_its_sibling(found):
    return any(task["id"].endswith("_slow") for task in found.ran("Sleep", "RUNNING|SUCCESS"))


# These are met only in the dialect 2.0.
_NEW_KINDS = {
    "a Loop obeys its `runIf`": Kind("Kestra runs the Loop whatever its `runIf` says.", _skips_a_loop),
    "a pass is counted once": Kind(
        "Kestra can count a failed pass twice, and then `runningIterations` is negative.",
        _counts_a_pass_twice,
    ),
    "a WorkingDirectory's runs are listed in order": Kind(
        "Kestra lists them as their results happen to arrive.", _differs_only_in_order
    ),
    "a nested Loop sees every task around it": Kind(
        "In Kestra, `tasks` there lacks the tasks outside the outer Loop.", _reads_tasks_in_a_nested_loop
    ),
    "a flowable in `afterExecution` ends": Kind(
        "Kestra can leave it RUNNING, and starts no task in a Loop there.",
        lambda found: found.ran(
            "Loop|Sequential|Parallel|Dag", "RUNNING", among=found.parts("afterExecution")
        ),
    ),
    "`finally` runs after a flowable with `retry`": Kind(
        "When such a flowable has failed, Kestra ends the execution without its handlers.",
        lambda found: (
            any("retry" in task and not _is_leaf(task) for task in found.ran(state="FAILED"))
            and not _has_more_runs(found)
            and found.parts(*_HANDLERS)
        ),
    ),
    "a Labels task in a pass labels the execution": Kind(
        "In Kestra it labels only the pass.", lambda found: found.ran("Labels", among=found.ran("Loop"))
    ),
    "a WorkingDirectory's tasks see each other": Kind(
        "In Kestra, `tasks` lacks the earlier ones there.", _reads_tasks_in_a_directory
    ),
    "a task that is stopped stays so": Kind(
        "After `onChildFailure`, Kestra can leave it RUNNING, or let it succeed.", _outlives_its_sibling
    ),
}
KINDS = {
    "not compared": Kind(
        "Kestra took too long, as it does on a busy machine. The next run asks again.",
        lambda found: found.their_error == TOO_SLOW,
    ),
    **_NEW_KINDS,
    "a handler's own retry": Kind(
        "Kestra drops a retried `errors` or `finally` run and hangs, and may not retry in `afterExecution`.",
        lambda found: found.retried(tasks_of(found.parts(*_HANDLERS, "afterExecution"))),
    ),
    "handlers wait for the last attempt": Kind(
        "Kestra can start `errors` or `afterExecution` early, and then hang, skip them or lose the failure.",
        _retry_meets_handlers,
    ),
    "Kestra waits for a disabled task": Kind(
        "Among handlers, and in some flowables, Kestra expects a run of a task that never gets one.",
        lambda found: _hangs(found) and any(task.get("disabled") for task in tasks_of(found.flows)),
    ),
    "Kestra hangs otherwise": Kind("Every execution ends in Headrace.", _hangs),
    "the final state is final": Kind(
        "In `afterExecution`, an Exit or a cancelling Pause changes the state that Kestra has announced.",
        _ends_again,
    ),
    "nothing starts after Exit": Kind(
        "Kestra can create the next task, and runs it if there is an `afterExecution`.", _goes_on_after_exit
    ),
    "an early end closes the open task runs": Kind(
        "After Exit or a cancelling Pause, Kestra leaves them RUNNING, or lets them end as they would.",
        _leaves_runs_open,
    ),
    "LoopUntil with `finally`": Kind(
        "Kestra adds to `iterationCount` at each step of the handlers, and so can end the loop early.",
        lambda found: any("finally" in task for task in found.ran("LoopUntil")),
    ),
    "a pass of LoopUntil leaves no runs": Kind(
        "Kestra removes only the children of a pass, and keeps its deeper runs without a parent.",
        lambda found: (
            _has_more_runs(found)
            and not all(_is_leaf(child) for task in found.ran("LoopUntil") for child in task["tasks"])
        ),
    ),
    "LoopUntil with a disabled child": Kind(
        "Kestra ends the loop after one pass without testing its condition.",
        lambda found: any("disabled" in child for task in found.ran("LoopUntil") for child in task["tasks"]),
    ),
    "nothing starts after a failure": Kind(
        "Under `concurrent`, Kestra gives the failed task's slot to one more child.",
        lambda found: (
            _has_more_runs(found)
            and any(task.get("concurrent") for task in found.ran("Parallel", "FAILED|WARNING"))
        ),
    ),
    "`finally` runs in an empty loop": Kind(
        "Kestra ends a loop with nothing to run at once, and does not wait for its `finally`.",
        _ends_empty_before_finally,
    ),
    "a `runIf` that cannot be rendered is a failed attempt": Kind(
        "Kestra records no attempt and no outputs, and so applies neither `retry` nor `allowFailure`.",
        lambda found: any(task.get("runIf") == BROKEN for task in found.ran()),
    ),
    "`allowFailure` and `allowWarning` hold for every task": Kind(
        "Kestra ignores them on SetVariables, Labels, a bare Pause, AllowFailure and a LoopUntil's limit.",
        _ignores_leniency,
    ),
    "a failed subflow's outputs hide nothing": Kind(
        "If they cannot be made, Kestra fails the Subflow for that, whatever `transmitFailed` says.",
        _blames_outputs,
    ),
    "a subflow starts once": Kind(
        "In a LoopUntil, Kestra can start one more than its task runs show.", _starts_a_subflow_twice
    ),
    "a branch is chosen once": Kind(
        "When an If or Switch fails, Kestra renders its outputs again, from the variables of that moment.",
        _branch_changed,
    ),
    "a Subflow is retried before its failure is allowed": Kind(
        "Kestra allows the first failure, so the task's own `retry` has no effect.",
        lambda found: found.retried(
            [task for task in found.ran("Subflow") if "retry" in task and "allowFailure" in task]
        ),
    ),
}
