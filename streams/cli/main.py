"""The entry point. A command's module is imported only when it is called, so that each starts quickly."""

import gc
from pkgutil import resolve_name
from typing import Any

import click

from streams.cli.errors import explained
from streams.cli.minus import with_arguments_last

# Imports and steps make many objects and few cycles. Python's default, 700, costs a fifth of their time.
YOUNG_OBJECTS_MAX = 50_000

# To add a command, write it in a file of this package and give it a line here, as "module:function".
COMMANDS = {
    "run": "run.command:run",
    "validate": "validate:validate",
    "test": "test:test",
    "eval": "eval:evaluate",
    "schema": "schema:schema",
    "plugins": "plugins:plugins",
    "dev": "dev:dev",
    "broker": "broker:broker",
    "serve": "serve:serve",
    "topics": "topics:topics",
    "status": "status:status",
    "dead-letter": "dead_letter:dead_letter",
    "skip": "skip:skip",
    "decode": "decode:decode",
    "backup": "backup:backup",
    "restore": "backup:restore",
    "adopt": "adopt:adopt",
    "history": "history:history",
    "replay": "replay:replay",
    "overview": "remote.overview:overview",
    "inbox": "remote.overview:inbox",
    "logs": "remote.overview:logs",
    "kv": "remote.key_values:kv",
    "file": "remote.namespace_files:file",
    "import": "importing.command:import_",
    "login": "remote.access:login",
    "logout": "remote.access:logout",
    "token": "remote.access:token",
    "flow": "remote.flows:flow",
    "execution": "remote.executions:execution",
    "trigger": "remote.triggers:trigger",
    "event": "remote.events:event",
    "pool": "remote.pools:pool",
    "hold": "remote.holds:hold",
    "audit": "remote.audit:audit",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return resolve_name(f"streams.cli.{COMMANDS[cmd_name]}") if cmd_name in COMMANDS else None

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        is_completing = ctx.resilient_parsing
        return super().parse_args(ctx, args if is_completing else with_arguments_last(ctx, self, args))

    def invoke(self, ctx: click.Context) -> Any:
        gc.set_threshold(YOUNG_OBJECTS_MAX)
        with explained():
            return super().invoke(ctx)


@click.group("headrace", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="headrace", message="%(package)s %(version)s")
def main() -> None:
    """Runs Kestra flows unchanged, exactly once, as a Kafka stream processor.

    Every option is also a variable: --data-dir is HEADRACE_DATA_DIR. The exit status is 0 for success,
    1 if an execution did not succeed, and 2 for bad input or use.
    """
