"""A flow trigger that needs more than a state change carries is matched here, where the rows are."""

from streams.engine.executions.jobs import ask
from streams.engine.executions.step import Step
from streams.engine.executions.work import Work
from streams.engine.questions import about_triggers
from streams.engine.questions.asking import Failure
from streams.engine.records.commands import EvaluateTrigger
from streams.engine.records.rows import TaskRun
from streams.engine.records.states import State
from streams.engine.triggers import fire, match_argument


def on_evaluate_trigger(step: Step, command: EvaluateTrigger) -> None:
    step.is_news = False
    step.next(MatchTrigger(command))


class MatchTrigger(Work, tag="match_trigger"):
    is_lasting = True
    change: EvaluateTrigger

    def do(self, step: Step, root: TaskRun) -> None:
        head, change = step.head, self.change

        def runs() -> list[tuple[str, State]]:
            return [(run.task_id, run.state) for run in sorted(step.runs.all(), key=lambda run: run.number)]

        argument = match_argument(step.context, head, change, head.attempt_states, runs)
        try:
            answer = ask(step, root, about_triggers.match, argument)
        except Failure as failure:
            step.log("WARN", str(failure))
            return
        step.effects += fire(step.context, head, change, argument, answer)
