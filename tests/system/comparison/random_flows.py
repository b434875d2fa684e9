"""Seeded random flows: valid, nested, of core tasks only, and about 4 to 12 task runs long.

Every builder takes a Spot and a size, which is roughly the number of task runs that it may cause.
"""

import random
from dataclasses import replace

from tests.system.comparison.flows_templates import Earlier, Loop, Spot, condition, template

NAMESPACE = "test"
CORE = "io.kestra.plugin.core."
DEPTH_MAX = 3
MOMENT = "PT0.01S"
BROKEN = "{{ missing }}"

_OUTPUTS = {
    "debug.Return": "value",
    "output.OutputValues": "values",
    "flow.If": "evaluationResult",
    "flow.Switch": "value",
    "flow.Loop": "iterationCount",
    "flow.LoopUntil": "iterationCount",
    "flow.Pause": "resumed.to",
    "flow.Subflow": "outputs.result",
}
_RETRIES = (
    {"type": "constant", "interval": MOMENT},
    {"type": "exponential", "interval": MOMENT, "maxInterval": "PT0.05S"},
    {"type": "random", "minInterval": MOMENT, "maxInterval": "PT0.05S"},
)


def random_flows(
    chance: random.Random, name: str, *, racy: bool, size: int | None = None, dialect: str = "1.3"
) -> list[dict]:
    """Children come first, and the last is `name`. Unless `racy`, the outcome does not depend on timing."""
    builder = (_Builder if dialect == "1.3" else _NewBuilder)(chance, name, racy)
    flow = builder.flow(name, Spot(dialect=dialect), size or chance.randint(7, 13))
    return [*builder.children, flow]


class _Builder:
    def __init__(self, chance, name, racy):
        self.chance = chance
        self.name = name
        self.racy = racy
        self.children = []
        self.made = []  # every task so far, as later ones may read it
        self.count = 0
        # A kill races with a child that nobody waits for, so a steady set of flows has one or the other.
        self.kills = racy or self.sometimes(0.5)
        self.detaches = racy or not self.kills

    def sometimes(self, share):
        return self.chance.random() < share

    def pick(self, weights):
        return self.chance.choices(list(weights), list(weights.values()))[0]

    def flow(self, name, spot, size):
        first = len(self.made)
        flow = {
            "id": name,
            "namespace": NAMESPACE,
            "inputs": [
                {"id": "word", "type": "STRING", "defaults": self.chance.choice("ab")},
                {"id": "count", "type": "INT", "defaults": self.chance.randint(1, 2)},
                {"id": "flag", "type": "BOOL", "defaults": self.sometimes(0.5)},
            ],
            "variables": {"color": "red", "nested": {"a": 1}, "template": "{{ inputs.word }}!"},
        }
        if self.sometimes(0.4):
            flow["labels"] = {"team": name}
        if self.sometimes(0.07):
            flow["retry"] = self.retry()
        flow["tasks"] = self.sequence(spot, size, fewest=2 if name == self.name else 1)
        flow |= self.handlers(spot, first, 0.25)
        spot = spot.after(self.made[first:])
        if self.sometimes(0.4 if name == self.name else 0.8):
            flow["outputs"] = [self.flow_output(spot)]
        if self.sometimes(0.2):
            flow["afterExecution"] = self.sequence(replace(spot, is_after=True), self.chance.randint(1, 2))
        return flow

    def flow_output(self, spot):
        value = template(self.chance, spot, in_task=False)
        output = {"id": "result", "type": "STRING", "value": value}
        if spot.may_fail and self.sometimes(0.1):
            output |= self.chance.choice([{"value": BROKEN}, {"value": BROKEN, "required": False}])
        return output

    def handlers(self, spot, first, share):
        found = {}
        for key in ("errors", "finally"):
            if self.sometimes(share):
                found[key] = self.sequence(spot.after(self.made[first:]), self.pick({1: 6, 2: 3, 3: 1}))
        return found

    def retry(self):
        return {**self.chance.choice(_RETRIES), "maxAttempts": self.pick({2: 3, 3: 1})}

    def sizes(self, size, fewest=1):
        count = self.chance.randint(fewest, max(fewest, min(size, 3)))
        sizes = [1] * count
        for _ in range(size - count):
            sizes[self.chance.randrange(count)] += 1
        return sizes

    def sequence(self, spot, size, build=None, fewest=1):
        first = len(self.made)
        return [self.task(spot.after(self.made[first:]), each, build) for each in self.sizes(size, fewest)]

    def beside(self, spot):
        return spot if self.racy else replace(spot, alone=False, may_fail=False)

    def task(self, spot, size, build=None):
        self.count += 1
        name, first = f"t{self.count}", len(self.made)
        forgiven = self.sometimes(0.15)
        if build or size < 2 or spot.depth == DEPTH_MAX:
            build = build or self.pick(self.leaves(spot))
            kind, properties = build(replace(spot, may_fail=spot.may_fail or forgiven), name)
        else:
            inside = replace(spot, depth=spot.depth + 1)
            kind, properties = self.pick(self.flowables(spot))(inside, name, size - 1)
            if kind not in ("flow.Subflow", "flow.WorkingDirectory"):
                properties |= self.handlers(inside, first, 0.15)
        self.made.append(Earlier(name, _OUTPUTS.get(kind), spot.loops))
        task = {"id": name, "type": CORE + kind, **properties}
        if forgiven:
            task["allowFailure"] = True
        return task | self.modifiers(spot, kind)

    def modifiers(self, spot, kind):
        found = {}
        if self.sometimes(0.08):
            found["allowWarning"] = True
        if self.sometimes(0.1):
            found["runIf"] = self.or_broken(spot, condition(self.chance, spot))
        if self.sometimes(0.03):
            found["disabled"] = True
        if self.sometimes(0.3 if kind == "execution.Fail" else 0.06):
            found["retry"] = self.retry() | ({"warningOnRetry": True} if self.sometimes(0.3) else {})
        return found

    def or_broken(self, spot, text):
        return BROKEN if spot.may_fail and self.sometimes(0.05) else text

    def leaves(self, spot):
        return {
            self.runnable: 20,
            self.bare_pause: 1,
            self.set_labels: 1.5 * spot.alone,
            self.set_variables: 1.5 * spot.alone,
            self.exit: 0.6 * spot.alone,
        }

    def runnable(self, spot, _name):
        chance, failing = self.chance, spot.may_fail
        kinds = {"return": 5, "values": 4, "log": 1, "sleep": 0.5, "fail": 3 * failing, "assert": failing}
        match self.pick(kinds):
            case "return":
                return "debug.Return", {"format": self.or_broken(spot, template(chance, spot))}
            case "values":
                return "output.OutputValues", {"values": {key: template(chance, spot) for key in "xy"}}
            case "log":
                return "log.Log", {"message": template(chance, spot)}
            case "sleep":
                return "flow.Sleep", {"duration": MOMENT}
            case "assert":
                return "execution.Assert", {"conditions": [condition(chance, spot)]}
        when = chance.choice([None, "{{ taskrun.attemptsCount < 1 }}", condition(chance, spot)])
        return "execution.Fail", {"condition": when} if when else {}

    def bare_pause(self, spot, _name):
        behaviors = {"RESUME": 3, "WARN": 2, "FAIL": 2 * spot.may_fail, "CANCEL": spot.alone}
        return "flow.Pause", {"pauseDuration": MOMENT, "behavior": self.pick(behaviors)}

    def set_labels(self, _spot, name):
        return "execution.Labels", {"labels": {self.chance.choice(["team", "stage"]): name}}

    def set_variables(self, spot, name):
        variables = self.chance.choice([{"color": name}, {"extra": "{{ task.id }}"}, {"nested": {name: 2}}])
        strict = {"overwrite": False} if spot.may_fail and self.sometimes(0.2) else {}
        return "execution.SetVariables", {"variables": variables, **strict}

    def exit(self, _spot, _name):
        states = ["SUCCESS", "WARNING", "FAILED", "CANCELED", *["KILLED"] * 2 * self.kills]
        return "execution.Exit", {"state": self.chance.choice(states)}

    def flowables(self, spot):
        return {
            self.sequential: 3,
            self.allow_failure: 2,
            self.parallel: 3,
            self.dag: 2,
            self.if_: 3,
            self.switch: 2,
            self.loop: 5 * (len(spot.loops) < 2),
            self.loop_until: 1.5 * (not spot.loops),
            self.pause: 1,
            self.subflow: 2.5,
            self.working_directory: 1,
        }

    def sequential(self, spot, _name, size):
        return "flow.Sequential", {"tasks": self.sequence(spot, size)}

    def allow_failure(self, spot, _name, size):
        return "flow.AllowFailure", {"tasks": self.sequence(replace(spot, may_fail=True), size)}

    def parallel(self, spot, _name, size):
        limit = self.pick({0: 4, 1: 1, 2: 1})
        if limit == 1:
            return "flow.Parallel", {"concurrent": 1, "tasks": self.sequence(spot, size)}
        tasks = [self.task(self.beside(spot), each) for each in self.sizes(size, 2)]
        return "flow.Parallel", {"concurrent": limit, "tasks": tasks}

    def dag(self, spot, _name, size):
        """A last task that depends on all the others runs alone."""
        nodes, seen, sizes = [], {}, self.sizes(size, 2)
        for each in sizes:
            needs = [name for name in seen if self.sometimes(0.6)]
            is_join = len(needs) == len(sizes) - 1
            here = (spot if is_join else self.beside(spot)).after(e for name in needs for e in seen[name])
            first = len(self.made)
            task = self.task(here, each)
            task.pop("disabled", None)  # whatever depends on it would wait for ever in Kestra
            seen[task["id"]] = self.made[first:]
            nodes.append({"task": task} | ({"dependsOn": needs} if needs else {}))
        self.chance.shuffle(nodes)
        return "flow.Dag", {"tasks": nodes}

    def if_(self, spot, _name, size):
        found = {"condition": self.or_broken(spot, condition(self.chance, spot))}
        found["then"] = self.sequence(spot, size)
        return "flow.If", found | ({"else": self.sequence(spot, size)} if self.sometimes(0.7) else {})

    def switch(self, spot, _name, size):
        value = self.or_broken(spot, self.chance.choice(["{{ inputs.word }}", "a", "{{ inputs.count }}"]))
        found = {"value": value, "cases": {self.chance.choice("aa1"): self.sequence(spot, size)}}
        if not spot.may_fail or self.sometimes(0.8):
            found["defaults"] = self.sequence(spot, size)
        return "flow.Switch", found

    def loop(self, spot, name, size):
        kind = self.pick({"ForEach": 6, "EachSequential": 1, "EachParallel": 1})
        limit = {"EachSequential": 1, "EachParallel": 0}.get(kind, self.pick({1: 3, 0: 1, 2: 1}))
        lists = [["a", "b"], ["b", "a"], [1, 2], '["a", "b", "a"]', '[{"k": 1}, "a"]', ["a"]]
        values = self.chance.choice([*lists, *lists, "{{ range(1, inputs.count) }}", "[]"])
        inside = spot if limit == 1 else self.beside(spot)
        inside = replace(inside, loops=(*spot.loops, Loop(name, limit != 1 and not self.racy)))
        values, size = self.or_broken(spot, values), (size + 1) // 2
        if kind == "EachParallel":
            tasks = [self.task(inside, each) for each in self.sizes(size)]
        else:
            tasks = self.sequence(inside, size)
        if kind == "ForEach":
            return "flow.ForEach", {"values": values, "concurrencyLimit": limit, "tasks": tasks}
        return f"flow.{kind}", {"value": values, "tasks": tasks}

    def loop_until(self, spot, name, size):
        passes = self.chance.randint(1, 3)
        found = {
            "condition": f"{{{{ outputs.{name}.iterationCount >= {passes} }}}}",
            "checkFrequency": {"interval": MOMENT, "maxIterations": 2},
            "tasks": self.sequence(spot, size),
        }
        if spot.may_fail and self.sometimes(0.4):
            found["failOnMaxReached"] = True
        return "flow.LoopUntil", found

    def pause(self, spot, name, size):
        kind, found = self.bare_pause(spot, name)
        return kind, found | {"tasks": self.sequence(replace(spot, in_pause=True), size)}

    def subflow(self, spot, name, size):
        wait, transmit = not (self.detaches and self.sometimes(0.3)), self.sometimes(0.75)
        # An Exit in the child could fail or kill its caller.
        may_fail = spot.may_fail or not (wait and transmit)
        inside = Spot(depth=spot.depth, alone=spot.alone, may_fail=may_fail, dialect=spot.dialect)
        first = len(self.made)
        child = self.flow(f"{self.name}_{name}", inside, min(size, 4))
        del self.made[first:]
        self.children.append(child)
        found = {"namespace": NAMESPACE, "flowId": child["id"], "wait": wait, "transmitFailed": transmit}
        if self.sometimes(0.5):
            found["inputs"] = {"word": self.chance.choice(["{{ inputs.word }}", "{{ vars.color }}"])}
        if self.sometimes(0.3):
            found["inheritLabels"] = True
        if self.sometimes(0.2):
            found["labels"] = {"stage": name}
        return "flow.Subflow", found

    def working_directory(self, spot, _name, size):
        return "flow.WorkingDirectory", {"tasks": self.sequence(spot, size, self.runnable)}


class _NewBuilder(_Builder):
    """The same in the words of the dialect 2.0."""

    def leaves(self, spot):
        # After a timed Pause in a Loop, Kestra 2.0.0 leaves the execution PAUSED.
        return super().leaves(spot) | {self.bare_pause: not spot.loops}

    def flowables(self, spot):
        return super().flowables(spot) | {
            self.pause: 0,
            self.loop: 9 * (len(spot.loops) < 2),
            self.cut_short: spot.may_fail,
        }

    def exit(self, spot, name):
        kind, found = super().exit(spot, name)
        return kind, {"state": found["state"].replace("CANCELED", "CANCELLED")}

    def cut_short(self, _spot, name, _size):
        """One branch fails long before the other would end."""

        def task(suffix, kind, **properties):
            return {"id": name + suffix, "type": CORE + kind, **properties}

        steps = [task("_wait", "flow.Sleep", duration="PT2S"), task("_fail", "execution.Fail")]
        slow = task("_slow", "flow.Sleep", duration="PT9S")
        if self.sometimes(0.5):
            slow = task("_around", "flow.Sequential", tasks=[slow, task("_next", "debug.Return", format="x")])
        tasks = [task("_failing", "flow.Sequential", tasks=steps), slow]
        mode = self.chance.choice(["FAIL", "CANCEL"])
        if self.sometimes(0.3):
            return "flow.Dag", {"onChildFailure": mode, "tasks": [{"task": each} for each in tasks]}
        return "flow.Parallel", {"tasks": tasks} | ({"onChildFailure": mode} if mode == "CANCEL" else {})

    def loop(self, spot, name, size):
        limit, transmits = self.pick({1: 4, 0: 1, 2: 1}), self.sometimes(0.75)
        lists = [["a", "b"], ["b", "a"], [1, 2], '["a", "b", "a"]', '[{"k": 1}, "a"]', ["a"], {"k": "a"}]
        values = self.chance.choice(
            [*lists, *lists, "{{ range(1, inputs.count) }}", "[]", '{"x": 1, "y": "a"}']
        )
        inside = spot if limit == 1 else self.beside(spot)
        loops = (*spot.loops, Loop(name, limit != 1 and not self.racy))
        inside, first = (
            replace(inside, loops=loops, may_fail=inside.may_fail or not transmits),
            len(self.made),
        )
        found = {
            "values": self.or_broken(spot, values),
            "concurrencyLimit": limit,
            "transmitFailed": transmits,
        }
        found["tasks"] = self.sequence(inside, (size + 1) // 2)
        if limit == 1 and self.sometimes(0.6):  # Outputs are in the order in which the passes end.
            found["outputs"] = [self.flow_output(inside.after(self.made[first:]))]
        return "flow.Loop", found
