"""Where a task stands in a random flow, and the templates that it may render there."""

from dataclasses import dataclass, replace
from typing import NamedTuple


class Loop(NamedTuple):
    id: str
    concurrent: bool


class Earlier(NamedTuple):
    """A task that has ended, or will never run, by the time it is read."""

    id: str
    output: str | None  # a path in its outputs that is the same in every run
    loops: tuple[Loop, ...]


@dataclass(frozen=True)
class Spot:
    depth: int = 0
    loops: tuple[Loop, ...] = ()
    earlier: tuple[Earlier, ...] = ()
    alone: bool = True  # nothing runs beside it, so it may Exit and change what others read
    may_fail: bool = True  # a failure here cuts no sibling short
    in_pause: bool = False  # then `parents` holds the time of the resume
    is_after: bool = False
    dialect: str = "1.3"

    def after(self, earlier):
        return replace(self, earlier=(*self.earlier, *earlier))


_ANYWHERE = (
    "inputs.word",
    "inputs.count + 1",
    "vars.color",
    "vars.nested ?? 'none'",
    "vars.extra ?? 'none'",
    "render(vars.template)",
    "labels.team ?? 'none'",
    "labels.stage ?? 'none'",
    "[inputs.count] | jq('.[0] * 2') | first",
)
_IN_TASK = ("task.id", "taskrun.attemptsCount", "taskrun.parentId is defined", "parents | length")
_IN_LOOP = (
    "taskrun.value ?? 'none'",
    "taskrun.iteration ?? 'none'",
    "parent.taskrun.value ?? 'none'",
    "parents[1].taskrun.value ?? 'none'",
)
_IN_PASS = (
    "item.value ?? 'none'",
    "item.index ?? 'none'",
    "item.key ?? 'none'",
    "item.parent.value ?? 'none'",
    "item.parents ?? 'none'",
    "taskrun.value ?? 'none'",
)


def template(chance, spot, *, in_task=True):
    """One expression and no more, so that a map prints as JSON and can be compared in any key order."""
    groups = [_ANYWHERE]
    groups += [_IN_PASS] * 2 * bool(spot.loops and spot.dialect == "2.0")
    if in_task:
        groups.append(_IN_TASK)
        groups += [_IN_LOOP] * bool(spot.loops and spot.dialect == "1.3")
        groups += [("parents", "parent ?? 'none'")] * bool(spot.depth and not spot.in_pause)
        groups += [("execution.state", "execution.outputs ?? 'none'")] * spot.is_after
    groups += (_reads(chance.choice(spot.earlier), spot) for _ in range(3) if spot.earlier)
    return "{{ " + chance.choice(chance.choice([group for group in groups if group])) + " }}"


def condition(chance, spot):
    choices = ["true", "false", "{{ inputs.count > 1 }}", "{{ inputs.flag }}", "{{ vars.color == 'red' }}"]
    if spot.loops and spot.dialect == "2.0":
        choices += ["{{ item.value ?? 'a' == 'a' }}", "{{ item.index > 0 }}"] * 2
    elif spot.loops:
        choices += ["{{ (taskrun.value ?? parent.taskrun.value ?? 'a') == 'a' }}"] * 3
    if outside := [each for each in spot.earlier if not each.loops]:
        name = chance.choice(outside).id
        choices += [
            f"{{{{ (tasks.{name}.state ?? 'none') == 'SUCCESS' }}}}",
            f"{{{{ outputs.{name} is defined }}}}",
        ]
    return chance.choice(choices)


def _reads(task, spot):
    found = []
    if not any(loop.concurrent and loop in spot.loops for loop in task.loops):
        found += [f"tasks.{task.id} ?? 'none'", f"outputs.{task.id} is defined"]
        if task.output and "." not in task.output:
            found += [f"outputs.{task.id} ?? 'none'"] * 2
    if task.output == "iterationCount" and spot.dialect == "2.0":
        found += [f"loopOutputs(outputs.{task.id}.outputs ?? [], 'result')"] * 3
    if task.output and not task.loops:
        found += [f"outputs.{task.id}.{task.output} ?? 'none'"] * 2
        found += [f"outputs.{task.id}.{task.output}"] * spot.may_fail
    if task.output and task.loops and spot.dialect == "2.0":
        found += [f"outputs.{task.id}.{task.output} ?? 'none'"] * 4
    elif task.output and task.loops and task.loops == spot.loops:
        found += [f"currentEachOutput(outputs.{task.id}).{task.output} ?? 'none'"] * 4 * spot.may_fail
        found += [f"outputs.{task.id}[taskrun.value].{task.output} ?? 'none'"] * (len(spot.loops) == 1)
    return found
