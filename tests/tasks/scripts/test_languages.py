"""The languages that Debian has a small build of. The other rows of the table differ only in their words."""

import pytest

from tests.support.programs import program
from tests.support.worker import PROCESS

OUTPUTS = """'::{"outputs": {"text": "'"""
SCRIPTS = {
    "lua": f"print({OUTPUTS} .. io.open('in'):read() .. '\"}} }}::') os.exit(tonumber(os.getenv('STATUS')))",
    "perl": f"open my $f, '<', 'in'; print {OUTPUTS}, <$f>, '\"}} }}::'; exit $ENV{{STATUS}}",
    "php": f"<?php echo {OUTPUTS}, file_get_contents('in'), '\"}} }}::'; exit((int) getenv('STATUS'));",
    "ruby": f"puts {OUTPUTS} + File.read('in', encoding: 'UTF-8') + '\"}} }}::'; exit ENV['STATUS'].to_i",
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_language_runs_scripts_and_commands(worker, name):
    program(name)
    given = PROCESS | {"inputFiles": {"in": "café", "main": SCRIPTS[name]}, "outputFiles": ["*"]}
    outputs = worker.outputs(f"scripts.{name}.Script", given, script=SCRIPTS[name], env={"STATUS": "0"})
    assert (outputs["vars"], list(outputs["outputFiles"])) == ({"text": "café"}, ["in", "main"])
    failed = worker.run(f"scripts.{name}.Commands", given, commands=[f"{name} main"], env={"STATUS": "3"})
    assert (failed.state, failed.outputs["exitCode"], failed.outputs["vars"]) == (
        "FAILED",
        3,
        {"text": "café"},
    )


def test_an_extension_is_no_path(worker):
    assert "such as .java" in worker.error("scripts.jbang.Script", PROCESS, script="", extension="/../a")
