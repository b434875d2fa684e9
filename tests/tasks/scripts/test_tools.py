"""What the command-line types hand to their programs. Stand-ins for those print what they are given."""

import os
from configparser import ConfigParser
from pathlib import Path

import pytest

from tests.support.podman import write_program
from tests.support.worker import PROCESS

PREFIX = "io.kestra.plugin."
AWS = PREFIX + "aws.cli.AwsCLI"
KEYS = {"accessKeyId": "id", "secretKeyId": "key\n"}


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    return lambda name, script: write_program(tmp_path / "bin" / name, script)


def test_a_failed_command_stops_the_rest(worker, stand_in):
    stand_in("terraform", 'echo "$1"; test "$1" != plan')
    commands = {"beforeCommands": ["terraform init"], "commands": ["terraform plan", "terraform apply"]}
    assert "exit status 1" in worker.error(PREFIX + "terraform.cli.TerraformCLI", PROCESS | commands)
    assert worker.messages() == ["init", "plan"]


def test_aws_gets_its_keys_as_variables(worker):
    worker.outputs(AWS, PROCESS | KEYS, region="r", env={"AWS_DEFAULT_REGION": "own"}, commands=["env"])
    assert {line for line in worker.messages() if line.startswith("AWS_")} == {
        "AWS_ACCESS_KEY_ID=id",
        "AWS_SECRET_ACCESS_KEY=key",
        "AWS_DEFAULT_REGION=own",
        "AWS_DEFAULT_OUTPUT=json",
    }


def test_a_role_is_not_passed_over_for_the_keys(worker):
    role = PROCESS | {
        "stsRoleArn": "arn:r",
        "commands": ['test -z "$AWS_ACCESS_KEY_ID"', "cat $AWS_CONFIG_FILE"],
    }
    worker.outputs(AWS, role | KEYS)
    (config := ConfigParser()).read_file(worker.messages())
    assert dict(config["default"]) == {
        "role_arn": "arn:r",
        "duration_seconds": "900",
        "source_profile": "keys",
    }
    assert config["profile keys"]["aws_secret_access_key"] == "key"
    assert "needs `accessKeyId`" in worker.error(AWS, role)
    assert "in place of `stsRoleArn`" in worker.error(AWS, role | KEYS, env={"AWS_ACCESS_KEY_ID": "id"})
    assert "one line" in worker.error(AWS, role | KEYS, stsRoleExternalId="a\ncredential_process=x")


def test_a_service_account_is_no_output_file(worker):
    commands = ['cat "$GOOGLE_APPLICATION_CREDENTIALS"; echo " $CLOUDSDK_CORE_PROJECT"']
    login = {"serviceAccount": '{"key": 1}', "projectId": "p", "outputFiles": ["**"]}
    assert (
        worker.outputs(PREFIX + "gcp.cli.GCloudCLI", PROCESS | login, commands=commands)["outputFiles"] == {}
    )
    assert worker.messages() == ['{"key": 1} p']


def test_azure_logs_in_with_no_password_on_a_command_line_and_leaves_no_login(worker, stand_in):
    stand_in("az", 'echo "$@"; cat "${4#*@}"; echo; mkdir "$AZURE_CONFIG_DIR"; echo "$AZURE_CONFIG_DIR"')
    login = {"username": "me", "password": "-p $x'y", "servicePrincipal": True, "commands": ["true"]}
    worker.outputs(PREFIX + "azure.cli.AzCLI", PROCESS | login)
    line, password, folder = worker.messages()
    assert line.startswith("login ") and line.endswith(" --service-principal") and "$x" not in line
    assert password == login["password"] and not Path(folder).exists()


def test_cloudquery_gets_a_file_for_each_configuration(worker, stand_in):
    stand_in("cloudquery", 'echo "$1 $(cat "$2") $(cat "$3") $4"')
    configs = [{"kind": "source"}, worker.store("kind: destination")]
    worker.outputs(PREFIX + "cloudquery.Sync", PROCESS, configs=configs)
    assert worker.messages() == ['sync {"kind":"source"} kind: destination --log-console']


def test_dbts_verbs_get_their_flags_and_profiles(worker, stand_in):
    stand_in("dbt", 'printf "%s|" "$@" "$(cat $DBT_PROFILES_DIR/profiles.yml)" "${DBT_PROJECT_DIR##*/}"')
    project = PROCESS | {"dbtPath": "dbt", "profiles": "mine", "projectDir": "/shop/"}
    flags = {"failFast": True, "fullRefresh": True, "thread": 2, "select": ["a+", "tag:*"], "selector": "s"}
    worker.outputs(PREFIX + "dbt.cli.Build", project | flags)
    worker.outputs(PREFIX + "dbt.cli.Freshness", project)
    assert worker.messages() == [
        "--fail-fast|build|--full-refresh|--threads=2|--selector=s|--select=a+ tag:*|mine|shop|",
        "source|freshness|mine|shop|",
    ]
