"""Deliveries of one attempt, whose workers are lost at chosen moments."""

from copy import copy

from streams.tasks import Cancelled


class Attempt:
    def __init__(self, worker, type_, properties):
        self._worker, self._type, self._properties = worker, type_, properties
        self.notes = []

    def deliver(self):
        return self._run(lambda _context, note: self.notes.append(note))

    def lose(self, at_note, *, kept):
        """The worker is lost as it leaves its note of that number, which the engine has `kept` or not."""
        left = []

        def leave_note(context, note):
            left.append(note)
            if kept or len(left) < at_note:
                self.notes.append(note)
            if len(left) == at_note:
                context.cancel(let_go=True)
                raise Cancelled

        assert self._run(leave_note).error == "the task was cancelled"

    def _run(self, leave_note):
        worker = copy(self._worker)
        worker.note, context = self.notes[-1] if self.notes else None, worker.context()
        worker.leave_note = lambda note, _lasts: leave_note(context, note)
        return worker.run(self._type, self._properties, context)
