"""Puts requests to the real Kestra engine, for the commands that compare Headrace with it."""

import json
import subprocess
import sys

from tests.support.shared import KESTRA, KESTRA_2


class Oracle:
    def __init__(self, dialect="1.3"):
        self.dialect = dialect
        self.folder = KESTRA if dialect == "1.3" else KESTRA_2

    def __enter__(self):
        if not (program := self.folder / "oracle" / "oracle").exists():
            sys.exit(f"Kestra's oracle is absent: expected it in ../shared/{self.folder.name}/oracle")
        self.process = subprocess.Popen(
            [program], stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
        )
        return self

    def __exit__(self, *_):
        self.process.communicate()

    def ask(self, **request):
        print(json.dumps(request), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())
