import os

import pytest

from tests.support.programs import program
from tests.support.worker import PROCESS

ANSIBLE = "io.kestra.plugin.ansible.cli.AnsibleCLI"
PLAYBOOK = """
- name: Play
  hosts: localhost
  gather_facts: false
  tasks:
    - {name: Greet, debug: {msg: hello}}
    - {name: Hide, debug: {msg: hidden}, no_log: true}
    - {name: Declare, kestra: {outputs: {n: 1}}}
    - {name: Stop, fail: {msg: stopped}, when: stop is defined}
"""
RUN = "ansible-playbook -i localhost, -c local play.yml"


@pytest.fixture
def given(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(program("ansible-playbook").parent), prepend=os.pathsep)
    return PROCESS | {
        "inputFiles": {"play.yml": PLAYBOOK},
        "env": {"HOME": str(tmp_path), "LC_ALL": "C.UTF-8"},
    }


def test_the_results_of_every_playbook_are_outputs_after_a_failure_too(worker, given):
    failed = worker.run(ANSIBLE, given, commands=[f"{RUN}; cd /", f"{RUN} -e stop=1"], outputLogFile=True)
    first, second = (each["plays"][0]["tasks"] for each in failed.outputs["playbooks"])
    assert [task["hosts"][0]["status"] for task in (first[-1], second[-1])] == ["skipped", "failed"]
    assert (failed.state, first[0]["uid"], failed.outputs["vars"]["outputs"][0]["msg"]) == (
        "FAILED",
        "Play | Greet",
        "hello",
    )
    assert '"hidden"' not in str(failed.outputs).replace("'", '"')
    assert "stopped" in worker.read(failed.outputs["outputFiles"]["log"])


def test_explicit_outputs_are_only_those_declared(worker, given):
    outputs = worker.outputs(ANSIBLE, given, commands=[RUN], outputsMode="EXPLICIT")
    assert outputs["vars"]["outputs"] == {"n": 1} and "hello" not in str(outputs)
