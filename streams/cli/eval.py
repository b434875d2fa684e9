"""`headrace eval`: renders a template as a worker would."""

from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click

from streams.cli.errors import BadUse
from streams.cli.options.common import FILE, as_bad_parameter, config_option, option
from streams.cli.options.engine import key_option, keyring_of, secrets_option, storage_option
from streams.cli.options.private import private_paths
from streams.engine.records.base import MAIN_TENANT
from streams.flow.loading.dialects import configured_dialect
from streams.pebble import TemplateError, dialect_names, render
from streams.server.own_key import OwnKeyring
from streams.server.settings.engine import services
from streams.storage import Location
from streams.tasks import Context, Identity, TaskError
from streams.user_files.config import DATA_DIR_DEFAULT, Config, read_yaml, template_settings


def _read_variables(_context: click.Context, _parameter: click.Parameter, file: Path | None) -> Any:
    with as_bad_parameter():
        return read_yaml(file, dict[str, Any]) if file else {}


@click.command("eval", context_settings={"ignore_unknown_options": True})  # A template may start with `-`.
@click.argument("template")
@option("--vars", "variables", type=FILE, callback=_read_variables, help="The variables, as JSON or YAML.")
@option("--namespace", default="default", help="Whose KV and files the template reads.")
@config_option
@storage_option
@secrets_option
@key_option
def evaluate(
    template: str,
    variables: dict[str, Any],
    namespace: str,
    config: Config,
    storage: Location | None,
    secrets_dir: Path | None,
    encryption_key: str | None,
) -> None:
    """Print a rendered template, with no added newline."""
    dialect = next(
        (each for each, _ in dialect_names(template)), configured_dialect(namespace, config.dialects)
    )
    identity = Identity(MAIN_TENANT, namespace, "eval", "eval", "eval", "eval", 0, "eval", dialect)
    variables = template_settings(config) | variables
    with TemporaryDirectory(prefix="headrace-") as work_root:
        shared = services(
            storage or DATA_DIR_DEFAULT / "storage",
            secrets_dir,
            Path(work_root),
            private_paths(),
            config.secret_store,
        )
        shared.files.refuse_kestra_files()
        cipher = keyring_of(encryption_key) if encryption_key else OwnKeyring(DATA_DIR_DEFAULT)
        with closing(
            Context(shared._replace(cipher=cipher), identity, variables, lambda _level, _message: None)
        ) as context:
            try:
                text = render(template, variables, context.host)
            except (TemplateError, TaskError) as error:
                raise BadUse(str(error)) from None
    click.echo(text.encode(errors="replace"), nl=False)
