"""The process in which jq programs run: it answers requests on the socket whose number it is given.

A request is a JSON line `[program, document]`. An answer is a JSON line `[outputs, error]`.
"""

import json
import os
import resource
import socket
import sys
from contextlib import suppress

MAX_MEMORY_BYTES = 2**30
MAX_OUTPUT_BYTES = 16 * 2**20


def answer(program: str, document: str) -> str:
    import jq

    outputs: list[str] = []
    size = 0
    try:
        for output in jq.compile(program).input_text(document):
            outputs.append(json.dumps(output, ensure_ascii=False))
            if (size := size + len(outputs[-1]) + 1) > MAX_OUTPUT_BYTES:
                raise ValueError(f"its output is over the limit of {MAX_OUTPUT_BYTES >> 20} MiB")
    except (ValueError, RecursionError) as error:
        return json.dumps([[], str(error)])
    return f"[[{','.join(outputs)}],null]"


def main() -> None:
    os.environ.clear()  # the shell and Python each add a variable or two
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError):  # macOS has no such limit, and an operator may have set a lower one
        resource.setrlimit(resource.RLIMIT_AS, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    # `debug` and `stderr` would fill a pipe that nobody reads.
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
    sys.path[:] = sys.argv[2:]
    with socket.socket(fileno=int(sys.argv[1])) as worker:
        for request in worker.makefile("rb"):
            worker.sendall(answer(*json.loads(request)).encode() + b"\n")


if __name__ == "__main__":
    main()
