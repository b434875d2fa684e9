"""Command-line tools, such as Terraform and the clouds' own: commands with a default image and a login.

A login goes to the tool in a variable or a private file. It is never on a command line, nor in the home
folder that a worker's processes share.
"""

import shlex
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, Literal

from streams.pebble import to_json
from streams.tasks import Context, Inline, Refused, TaskError
from streams.tasks.scripts.run import (
    IGNORED,
    Language,
    Options,
    given_file,
    install_commands,
    run_script,
    script_task,
    with_local_copies,
)

_PREFIX = "io.kestra.plugin."
_CLOUDQUERY = Language("ghcr.io/cloudquery/cloudquery:latest-ubuntu", setup=['export PATH="$PATH:/app"'])
_SPARK = Language(
    "apache/spark:4.0.1-java21-r",
    setup=['export PATH="$PATH:/opt/spark/bin"'],
    read_line=lambda level, line: ("INFO", line),  # Spark writes its whole log to standard error.
)
_AWS_SOURCES = {"EC2_INSTANCE_METADATA": "Ec2InstanceMetadata", "ECS_CONTAINER": "EcsContainer"}

TOOLS = {
    "cloudquery.CloudQueryCLI": ("CloudQuery", _CLOUDQUERY),
    "modal.cli.ModalCLI": ("Modal", Language("ghcr.io/kestra-io/modal")),
    "opentofu.cli.OpenTofuCLI": ("OpenTofu", Language("ghcr.io/opentofu/opentofu")),
    "spark.SparkCLI": ("Spark", _SPARK),
    "sqlmesh.cli.SQLMeshCLI": ("SQLMesh", Language("ghcr.io/kestra-io/sqlmesh")),
    "terraform.cli.TerraformCLI": ("Terraform", Language("hashicorp/terraform")),
    "trivy.cli.TrivyCLI": ("Trivy", Language("ghcr.io/aquasecurity/trivy")),
}
for _name, _row in TOOLS.items():
    install_commands(_PREFIX + _name, *_row)


@dataclass
class AwsLogin:
    access_key_id: str | None = None
    secret_key_id: str | None = None
    session_token: str | None = None
    sts_role_arn: str | None = None
    sts_role_session_name: str | None = None
    sts_role_external_id: str | None = None
    sts_role_session_duration: timedelta = timedelta(minutes=15)
    sts_credential_source: Literal["ENVIRONMENT", "EC2_INSTANCE_METADATA", "ECS_CONTAINER"] | None = None

    def env(self, context: Context) -> dict[str, str]:
        keys = _given(
            aws_access_key_id=self.access_key_id,
            aws_secret_access_key=self.secret_key_id,
            aws_session_token=self.session_token,
        )
        if not self.sts_role_arn:
            return {name.upper(): value for name, value in keys.items()}
        # The program prefers keys in its variables to any role, so these go in a profile.
        source = _AWS_SOURCES.get(self.sts_credential_source or "")
        if not (keys or source):
            raise TaskError("`stsRoleArn` needs `accessKeyId` and `secretKeyId`, or a machine's credentials")
        role = _given(
            role_arn=self.sts_role_arn,
            role_session_name=self.sts_role_session_name,
            external_id=self.sts_role_external_id,
            duration_seconds=str(round(self.sts_role_session_duration.total_seconds())),
            credential_source=source,
            source_profile=None if source else "keys",
        )
        lines = ["[default]", *map("=".join, role.items()), "[profile keys]", *map("=".join, keys.items())]
        if not all(line.isprintable() for line in lines):
            raise TaskError("the keys and the `sts` properties must each be one line")
        # The program keeps the role's keys in the home folder, where another flow would find them.
        config = given_file(context, "aws-config", "\n".join(lines))
        return {"AWS_CONFIG_FILE": config, "HOME": str(Path(config).parent)}


@script_task(_PREFIX + "aws.cli.AwsCLI")
def aws_cli(
    context: Context,
    *,
    commands: list[str],
    login: Annotated[AwsLogin, Inline],
    region: str | None = None,
    endpoint_override: str | None = None,
    sts_endpoint_override: str | None = None,
    output_format: Literal["JSON", "TEXT", "TABLE", "YAML"] = "JSON",
    options: Annotated[Options, Inline],
) -> dict[str, Any]:
    """Runs commands that call `aws`."""
    if login.sts_role_arn and "AWS_ACCESS_KEY_ID" in (options.env or {}):
        raise TaskError("keys in `env` would be used in place of `stsRoleArn`; give them as `accessKeyId`")
    env = _given(
        AWS_DEFAULT_REGION=region,
        AWS_ENDPOINT_URL=endpoint_override,
        AWS_ENDPOINT_URL_STS=sts_endpoint_override,
        AWS_DEFAULT_OUTPUT=output_format.lower(),
    )
    return run_script(context, commands, options, Language("amazon/aws-cli", env | login.env(context)))


@script_task(_PREFIX + "gcp.cli.GCloudCLI")
def gcloud_cli(
    context: Context,
    *,
    commands: list[str],
    service_account: str | None = None,
    project_id: str | None = None,
    options: Annotated[Options, Inline],
) -> dict[str, Any]:
    """Runs commands that call `gcloud`. `serviceAccount` is the JSON of a key."""
    key = service_account and given_file(context, "service-account.json", service_account)
    env = _given(
        GOOGLE_APPLICATION_CREDENTIALS=key,
        CLOUDSDK_AUTH_CREDENTIAL_FILE_OVERRIDE=key,
        CLOUDSDK_CONFIG=key and f"{key}.config",
        CLOUDSDK_CORE_PROJECT=project_id,
    )
    return run_script(context, commands, options, Language("google/cloud-sdk", env))


@script_task(_PREFIX + "azure.cli.AzCLI")
def az_cli(
    context: Context,
    *,
    commands: list[str],
    username: str | None = None,
    password: str | None = None,
    tenant: str | None = None,
    service_principal: bool = False,
    options: Annotated[Options, Inline],
) -> dict[str, Any]:
    """Runs commands that call `az`, after `az login` if there is a `username`."""
    setup = []
    if username:
        # `az` reads a value that starts with @ from that file.
        values = _given(username=username, password=password, tenant=tenant)
        files = {name: given_file(context, name, value) for name, value in values.items()}
        flags = [f"--{name}=@{file}" for name, file in files.items()]
        setup = [
            'export AZURE_EXTENSION_DIR="${AZURE_EXTENSION_DIR:-$HOME/.azure/cliextensions}"',
            f"export AZURE_CONFIG_DIR={shlex.quote(files['username'])}.config",
            shlex.join(
                ["az", "login", "--output=none", *flags, *["--service-principal"] * service_principal]
            ),
        ]
    return run_script(context, commands, options, Language("mcr.microsoft.com/azure-cli", setup=setup))


@script_task(
    _PREFIX + "cloudquery.Sync",
    ignored=IGNORED | {"incremental": Refused("no state is kept; give the source `backend_options`")},
)
def cloudquery_sync(
    context: Context,
    *,
    configs: list[dict[str, Any] | str],
    log_console: bool = True,
    options: Annotated[Options, Inline],
) -> dict[str, Any]:
    """Runs `cloudquery sync`. Each of `configs` is a source or a destination, or the URI of a file of one."""
    files = [
        with_local_copies(context, each)
        if isinstance(each, str)
        else given_file(context, f"config-{number}.yml", to_json(each))
        for number, each in enumerate(configs)
    ]
    command = shlex.join(["cloudquery", "sync", *files, *["--log-console"] * log_console])
    return run_script(context, [command], options, _CLOUDQUERY)


def _given(**values: str | None) -> dict[str, str]:
    """The values that are set, without the line break that a secret's file often ends in."""
    return {name: value.strip("\r\n") for name, value in values.items() if value}
