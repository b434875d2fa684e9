import os
import pty
import re
import select
import subprocess
import termios
from contextlib import contextmanager, suppress

from streams.cli.run.tree import Tree
from tests.support.command import EXAMPLES, save
from tests.support.engine import MemoryEngine
from tests.support.processes import HEADRACE
from tests.support.waiting import until

ROWS = 24


class Terminal:
    def __init__(self, process, descriptor):
        self.process = process
        self.raw = b""
        self._descriptor = descriptor

    @property
    def text(self):
        return re.sub(r"\x1b\[[0-9;?]*[A-Za-z]|\r", "", self.raw.decode(errors="replace"))

    def read(self):
        with suppress(OSError):  # Linux's way of saying that the other end has closed
            while select.select([self._descriptor], [], [], 0.02)[0] and (
                more := os.read(self._descriptor, 65536)
            ):
                self.raw += more

    def answer(self, question, keys, times=1):
        until(lambda: self.text.count(question) >= times, self.read)
        os.write(self._descriptor, keys.encode())

    def end(self):
        until(lambda: self.process.poll() is not None, self.read)
        self.read()
        return self.process.returncode

    def last_frame(self, title):
        return self.text[self.text.rindex(title) :].splitlines()


@contextmanager
def at_terminal(*words):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (ROWS, 100))
    env = os.environ | {"TERM": "xterm", "COLUMNS": "100", "LINES": str(ROWS)}
    with subprocess.Popen(
        [HEADRACE, "run", *words], stdin=theirs, stdout=theirs, stderr=theirs, env=env
    ) as run:
        os.close(theirs)
        try:
            yield Terminal(run, ours)
        finally:
            run.kill()
            os.close(ours)


def test_the_tree_is_live_and_stays_small(folder):
    flow = """
        tasks:
          - {id: first, type: Sleep, duration: PT0.4S}
          - id: each
            type: ForEach
            values: "{{ range(1, 2000) }}"
            concurrencyLimit: 0
            tasks: [{id: check, type: Fail, condition: "{{ taskrun.value == '7' }}", allowFailure: true}]
    """
    with at_terminal(save(folder / "f.yaml", flow)) as terminal:
        assert terminal.end() == 0
    assert "└─ first  RUNNING" in terminal.text
    frame = terminal.last_frame("test.flow")
    assert [line.split("  ")[0] for line in frame[:3]] == ["test.flow", "├─ first", "└─ each"]
    assert any("├─ check [7]  WARNING" in line for line in frame)
    assert frame[-1].strip() == "└─ … 1,994 more SUCCESS"
    assert len(frame) == 10


def test_users_text_is_neither_markup_nor_escape_codes(folder):
    nasty = "[bold]x[/nope] :smile: \x1b]0;title\x07\x1b[2Jend"
    each = {"id": "each", "type": "ForEach", "values": [nasty]}
    flow = {"tasks": [each | {"tasks": [{"id": "say", "type": "Log", "message": "{{ taskrun.value }}"}]}]}
    with at_terminal(save(folder / "f.yaml", flow)) as terminal:
        assert terminal.end() == 0
    assert "say [bold]x[/nope] :smile: end" in terminal.text
    assert "say [[bold]x[/nope] :smile: end]" in terminal.text
    assert b"\x1b]" not in terminal.raw
    assert b"\x1b[2J" not in terminal.raw


def test_a_pause_asks_until_its_inputs_are_right():
    with at_terminal(EXAMPLES / "approval.yaml") as terminal:
        terminal.answer("is paused at `review`. Resume it?", "\n")
        terminal.answer("copies (INT) [1]:", "many\n")
        terminal.answer("copies (INT) [1]:", "3\n", times=2)
        assert terminal.end() == 0
    assert "Invalid input `copies`" in terminal.text
    assert "Printing 3 copies" in terminal.text


def test_declining_to_resume_kills_the_run():
    with at_terminal(EXAMPLES / "approval.yaml") as terminal:
        terminal.answer("Resume it?", "n\n")
        assert terminal.end() == 1
    assert "KILLED" in terminal.last_frame("examples.approval")[0]


def test_a_tree_taller_than_the_terminal_keeps_what_still_runs(folder):
    done = [{"id": f"done{number}", "type": "Return", "format": "x"} for number in range(300)]
    tree = Tree()
    with MemoryEngine(folder) as engine:
        execution_id = engine.start(engine.deploy({"tasks": [*done, {"id": "last", "type": "Pause"}]}))
        engine.reach(execution_id, "PAUSED")
        rows = [engine.head(execution_id), *engine.watcher.runs(execution_id)]
    tree.update([(execution_id, row) for row in rows])
    lines = tree.lines(10)
    assert len(lines) == 10
    assert lines[-2].node.row.task_id == "last"
    assert lines[-1].hidden == "293 more lines"


def test_an_event_is_asked_for(folder):
    flow = """
        tasks:
          - id: each
            type: Loop
            values: [a]
            tasks:
              - {id: paid, type: WaitForEvent, name: paid, key: "{{ item.value }}", timeout: P1D}
              - {id: say, type: Log, message: "got {{ outputs.paid.body.sum }}"}
    """
    with at_terminal(save(folder / "f.yaml", flow)) as terminal:
        terminal.answer("The body of `paid` for `a`", "{\n")
        terminal.answer("The body of `paid` for `a`", '{"sum": 5}\n', times=2)
        assert terminal.end() == 0
    assert "must be JSON" in terminal.text
    assert "got 5" in terminal.text
    assert "└─ each.pass [a]  SUCCESS" in terminal.text
