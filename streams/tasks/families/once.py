"""Keeps a later delivery of a task from repeating a transaction that an earlier one has committed.

Before its first commit, a task leaves a note with the transaction's receipt, and with its outputs if nothing
follows. The next delivery asks the server what became of that transaction, and does the work only if it is
known to be undone. Where the server cannot be asked, the outputs are noted after the commit, and a delivery
that finds the first note alone fails.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from streams.tasks import Context, TaskError

Outputs = dict[str, Any]
Receipt = dict[str, str]  # what the server needs to find a transaction again, or `unknown` and the reason


class OutcomeUnknown(Exception):
    """The server cannot say whether a transaction was committed."""


class Once:
    """One delivery of a task, whose messages call its work `noun`.

    `was_committed` answers for a receipt, or raises OutcomeUnknown.
    """

    def __init__(
        self, context: Context, noun: str, was_committed: Callable[[Receipt], bool] | None = None
    ) -> None:
        self.context = context
        self.has_committed = False
        self._noun = noun
        self._was_committed = was_committed
        self._note: dict[str, Any] = {}

    def run(self, work: Callable[[], Outputs]) -> Outputs:
        """Does the work, unless an earlier delivery has."""
        context = self.context
        if (note := context.note) and (outputs := self._outputs_of(note, "an earlier delivery")) is not None:
            context.log("INFO", f"the {self._noun} is not run again: an earlier delivery has committed it")
            return outputs
        try:
            outputs = work()
        except TaskError as error:
            if self.has_committed or context.cancelled or not self._can_ask(self._note):
                raise
            # Only the answer to the COMMIT may have been lost, and then a retry would repeat the transaction.
            if (outputs := self._outputs_of(self._note, f"the COMMIT got no answer ({error}); it")) is None:
                raise
            context.log("WARN", f"the COMMIT got no answer, but it has taken effect: {error}")
            return outputs
        if self.has_committed and not (self._can_ask(self._note) and "outputs" in self._note):
            self._leave({"outputs": outputs})
        return outputs

    @contextmanager
    def committing(self, receipt: Receipt, outputs: Outputs | None = None) -> Iterator[None]:
        """The block commits. `outputs` are the task's, if it has nothing more to do."""
        is_last = outputs is not None and "unknown" not in receipt
        self._leave({"receipt": receipt, "outputs": outputs} if is_last else {"receipt": receipt})
        yield
        self.has_committed = True

    def _leave(self, note: dict[str, Any]) -> None:
        # Only outputs can hold a secret. To seal any other note would need a key, which the task does not.
        secrets = self.context.secrets_used
        set_aside = set() if note.get("outputs") else set(secrets)
        secrets -= set_aside
        try:
            self.context.leave_note(note)
        finally:
            secrets |= set_aside
        self._note = note

    def _can_ask(self, note: dict[str, Any]) -> bool:
        return "receipt" in note and "unknown" not in note["receipt"]

    def _outputs_of(self, note: dict[str, Any], who: str) -> Outputs | None:
        """Returns None if the noted transaction was undone, so that the work is still to be done."""
        advice = f"The {self._noun} is not run again; check the data before you restart the task"
        try:
            if receipt := note.get("receipt"):
                if "unknown" in receipt or self._was_committed is None:
                    raise OutcomeUnknown(receipt["unknown"])
                if not self._was_committed(receipt):
                    return None
        except OutcomeUnknown as reason:
            raise TaskError(f"{who} may have committed, and {reason}. {advice}") from None
        if "outputs" not in note:
            raise TaskError(
                f"{who} has committed the first of the {self._noun}'s transactions, or more. {advice}"
            )
        outputs: Outputs = note["outputs"]
        return outputs
