"""`io.kestra.plugin.ansible.cli.AnsibleCLI`: commands whose playbooks' results become outputs."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from streams.tasks import Context, Inline, TaskError
from streams.tasks.scripts.run import Language, Options, run_script, script_task

_RUN = "ansible-run-"  # Each run of a playbook prints one output, whose name starts with this.
_CONFIG = """[defaults]
callback_plugins = ./callback_plugins
callbacks_enabled = kestra_logger
library = ./library
"""
# These two run in Ansible's own Python, under the names that flows' configurations and playbooks use.
_MODULE = """from ansible.module_utils.basic import AnsibleModule

module = AnsibleModule({"outputs": {"type": "dict", "required": True}}, supports_check_mode=True)
module.exit_json(changed=False, outputs=module.params["outputs"])
"""
_CALLBACK = """import json, os, uuid
from datetime import datetime, timezone
from functools import partialmethod

from ansible.plugins.callback import CallbackBase


def now():
    return datetime.now(timezone.utc).isoformat().replace("+00:00", "Z")


class CallbackModule(CallbackBase):
    CALLBACK_VERSION, CALLBACK_TYPE, CALLBACK_NAME = 2.0, "aggregate", "kestra_logger"

    def v2_playbook_on_start(self, playbook):
        self.plays, self.tasks, self.declared = [], {}, {}

    def v2_playbook_on_play_start(self, play):
        self.plays.append({"name": play.get_name().strip(), "tasks": []})

    def v2_playbook_on_task_start(self, task, is_conditional=False):
        play, name = self.plays[-1], task.get_name().strip()
        entry = {"uid": play["name"] + " | " + name, "name": name, "startedAt": now(), "hosts": []}
        play["tasks"].append(entry)
        self.tasks[task._uuid] = entry

    v2_playbook_on_handler_task_start = v2_playbook_on_task_start

    def take(self, status, result, ignore_errors=False):
        task, values = result._task, dict(result._result)
        if task._uuid not in self.tasks:
            self.v2_playbook_on_task_start(task)
        if status == "ok" and task.action in ("kestra", "ansible.legacy.kestra"):
            for each in values.get("results", [values]):
                self.declared.update(each.get("outputs", {}))
        if os.environ.get("KESTRA_OUTPUTS_MODE") == "explicit":
            kept = ("changed",) if status in ("ok", "skipped") else ("changed", "msg")
            values = {name: values[name] for name in kept if name in values}
        entry = self.tasks[task._uuid]
        entry["hosts"].append({"host": result._host.get_name(), "status": status, "result": values})
        entry["endedAt"] = now()

    v2_runner_on_ok = partialmethod(take, "ok")
    v2_runner_on_failed = partialmethod(take, "failed")
    v2_runner_on_skipped = partialmethod(take, "skipped")
    v2_runner_on_unreachable = partialmethod(take, "unreachable")

    def v2_playbook_on_stats(self, stats):
        run = {"RUN" + uuid.uuid4().hex: {"plays": self.plays, "declared": self.declared}}
        print("::" + json.dumps({"outputs": run}, default=str) + "::", flush=True)
""".replace('"RUN"', repr(_RUN))


@dataclass
class BashOptions(Options):
    interpreter: Sequence[str] = ("/bin/bash", "-c")


@script_task("io.kestra.plugin.ansible.cli.AnsibleCLI")
def ansible_cli(
    context: Context,
    *,
    commands: list[str],
    ansible_config: str | None = None,
    outputs_mode: Literal["ALL", "EXPLICIT"] = "ALL",
    output_log_file: bool = False,
    auto_install_python_requirements: bool = True,
    auto_install_galaxy_requirements: bool = True,
    options: Annotated[BashOptions, Inline],
) -> dict[str, Any]:
    """Runs commands that call Ansible, each in a shell of its own, and outputs the playbooks' results."""
    own_files = {"callback_plugins/kestra_logger.py": _CALLBACK, "library/kestra.py": _MODULE}
    options.input_files = {"ansible.cfg": ansible_config, **own_files, **(options.input_files or {})}
    env = {"KESTRA_OUTPUTS_MODE": outputs_mode.lower()}
    if output_log_file:
        env["ANSIBLE_LOG_PATH"] = str(context.working_dir / "log")
        options.output_files = [*options.output_files, "log"]
    setup = [
        f"[ -f ansible.cfg ] || printf %s {shlex.quote(_CONFIG)} > ansible.cfg",
        # Ansible passes over the configuration in a folder that anyone can write to, as a container's is.
        'chmod -R o-w . 2>/dev/null || export ANSIBLE_CONFIG="${ANSIBLE_CONFIG:-$PWD/ansible.cfg}"',
    ]
    lines = []
    if auto_install_python_requirements:
        lines.append("[ ! -f requirements.txt ] || pip install --no-cache-dir -r requirements.txt")
    if auto_install_galaxy_requirements:
        lines.append("[ ! -f requirements.yml ] || ansible-galaxy install -r requirements.yml")
    lines += (f"(\n{each}\n)" for each in commands)
    try:
        outputs = run_script(context, lines, options, Language("cytopia/ansible:latest-tools", env, setup))
    except TaskError as error:
        raise TaskError(str(error), error.outputs and _with_results(error.outputs, outputs_mode)) from None
    return _with_results(outputs, outputs_mode)


def _with_results(outputs: dict[str, Any], mode: str) -> dict[str, Any]:
    printed = outputs["vars"]
    runs = [printed.pop(name) for name in list(printed) if name.startswith(_RUN)]
    playbooks = [{"plays": run["plays"]} for run in runs]
    if mode == "EXPLICIT":
        printed["outputs"] = {name: value for run in runs for name, value in run["declared"].items()}
    else:
        tasks = (task for run in runs for play in run["plays"] for task in play["tasks"])
        printed["outputs"] = [host["result"] for task in tasks for host in task["hosts"]]
    printed["playbooks"] = playbooks
    return outputs | {"playbooks": playbooks}
