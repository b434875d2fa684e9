"""Work that a rule hands up to one that imports it. `agenda.py` leads from each of these to its rule.

Flowables contain tasks, so the rules are recursive. These are the places where the recursion closes.
"""

from streams.engine.executions.work import Work


class Begin(Work, tag="begin"):
    """Begins an attempt of a task run."""


class Launch(Work, tag="launch"):
    """Goes on with an attempt that is to run, and has its slot if it needs one."""


class Revisit(Work, tag="revisit"):
    """Takes up a task run that a restart or a replay has reopened."""


class Ended(Work, tag="ended"):
    """Tells a task run's parent that it has ended."""

    is_for_ended_runs = creates_runs = True


class TestLoop(Work, tag="test_loop"):
    """Decides whether a LoopUntil goes round again."""

    is_second: bool = False


class JudgePass(Work, tag="judge_pass"):
    """Renders the outputs and the `breakWhen` of a pass whose tasks have ended."""


class CloseLoop(Work, tag="close_loop"):
    """Gathers the outputs of a Loop whose passes have ended."""


class Interrupt(Work, tag="interrupt"):
    """Stops what is open inside a flowable that has failed, and then ends that."""


class CloseDirectory(Work, tag="close_directory"):
    """Collects the output files of a WorkingDirectory whose children have ended."""


class RemoveDirectory(Work, tag="remove_directory"):
    """Tidies up after a WorkingDirectory that was ended from outside."""

    is_lasting = True
    path: str


class CheckSla(Work, tag="check_sla"):
    """Tests the flow's assertions."""


class Conclude(Work, tag="conclude"):
    """The flow's own tasks are done or, the second time, those that come after them."""
