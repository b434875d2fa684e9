"""The figures: printed as they come, and saved as JSON after each part."""

from dataclasses import dataclass

import msgspec

from tests.benchmarks.measuring import machine, verdict

HEADING = "  engine               offered/s  held   done/s   p50 ms   p99 ms  ms of CPU an execution"


@dataclass
class Verdict:
    part: str
    target: str
    found: str
    outcome: str


class Report:
    def __init__(self, directory, options):
        self.directory = directory
        self.rounds = []
        self.verdicts = []
        self.figures = {"machine": machine(), "options": options}
        self._part = ""
        self._has_heading = False

    def begin(self, part):
        self._part, self._has_heading = part, False
        print(f"\n{part}")

    def say(self, text):
        print(f"  {text}")

    def add(self, round_, remark=""):
        self.rounds.append(round_)
        return self.show(round_, remark)

    def show(self, round_, remark=""):
        if not self._has_heading:
            print(HEADING)
            self._has_heading = True
        load = "" if round_.load_cpu_ms is None else f"; the load {round_.load_cpu_ms:.2f}"
        print(
            f"  {round_.engine:20}{figure(round_.offered):>10}{'yes' if round_.is_sustained else 'NO':>6}"
            f"{figure(round_.achieved):>9}{figure(round_.p50_ms):>9}{figure(round_.p99_ms):>9}  "
            f"{shares(round_.cpu_ms)}{load}{remark and f' ({remark})'}"
        )
        return round_

    def judge(self, target, found, is_met):
        self._conclude(target, found, verdict(is_met))

    def pass_over(self, target, reason):
        self._conclude(target, reason, "not judged")

    def fail(self, error):
        self._conclude("runs to its end", repr(error)[:200], "FAILED")

    def of(self, engine, workload):
        return [each for each in self.rounds if (each.engine, each.workload) == (engine, workload.name)]

    def best(self, engine, workload):
        """The sustained round with the highest load, if there is any."""
        held = [each for each in self.of(engine, workload) if each.is_sustained]
        return max(held, key=lambda each: each.offered, default=None)

    def table(self):
        rows = [("part", "target", "verdict", "found")]
        rows += [(each.part, each.target, each.outcome, each.found) for each in self.verdicts]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)

    def save(self):
        self.directory.mkdir(parents=True, exist_ok=True)
        whole = self.figures | {"rounds": self.rounds, "verdicts": self.verdicts}
        (self.directory / "figures.json").write_bytes(msgspec.json.format(msgspec.json.encode(whole)))

    def _conclude(self, target, found, outcome):
        self.verdicts.append(Verdict(self._part, target, found, outcome))
        self.say(f"{outcome}: {target}: {found}")


def figure(number):
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"


def shares(cpu_ms):
    return f"{sum(cpu_ms.values()):.2f} = " + " + ".join(
        f"{name} {each:.2f}" for name, each in cpu_ms.items()
    )
