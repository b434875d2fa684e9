"""`headrace topics acls`: the grants that each role needs, in the form that a cluster's tools take."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import click
import yaml

from streams.cli.options.common import FILE, option
from streams.cli.options.kafka import prefix_option
from streams.cli.printing import print_json, print_table
from streams.ops.acls import ROLES, Acl, acls_of
from streams.user_files.config import read_config

_FLAGS = {"topic": "--topic", "group": "--group", "transactionalId": "--transactional-id"}
_PATTERNS = {"literal": "literal", "prefix": "prefixed"}


@click.command(help=f"Print the least grants that each ROLE needs: {', '.join(ROLES)}.")
@click.argument("roles", metavar="[ROLE]...", nargs=-1, type=click.Choice(ROLES))
@prefix_option
@option("--config", type=FILE, help="The executor is granted its `writableTopics`.")
@option(
    "--principal", default="headrace-{role}", help="The user. Roles with the same one share their grants."
)
@option("--format", "form", type=click.Choice(["table", "json", "shell", "strimzi"]), default="table")
@option(
    "--strimzi-cluster", default="kafka", metavar="NAME", help="The Kafka resource that the users are for."
)
def acls(
    roles: Sequence[str], prefix: str, config: Path | None, principal: str, form: str, strimzi_cluster: str
) -> None:
    shared = defaultdict(list)
    for role in roles or ROLES:
        shared[principal.replace("{role}", role)].append(role)
    writable = [each for patterns in read_config(config).writable_topics.values() for each in patterns]
    users = {name: acls_of(its_roles, prefix, writable) for name, its_roles in shared.items()}
    if form == "json":
        print_json(users)
    elif form == "shell":
        click.echo("\n".join(_script(users)))
    elif form == "strimzi":
        objects = [_kafka_user(name, grants, strimzi_cluster) for name, grants in users.items()]
        click.echo(yaml.safe_dump_all(objects, sort_keys=False, default_flow_style=None, width=120), nl=False)
    else:
        rows = [
            (name, each.resource, each.name + "*" * (each.pattern == "prefix"), ", ".join(each.operations))
            for name, grants in users.items()
            for each in grants
        ]
        print_table(("USER", "RESOURCE", "NAME", "OPERATIONS"), rows)


def _script(users: Mapping[str, Sequence[Acl]]) -> Iterator[str]:
    """Makes one call for all the resources that get the same operations, since each starts a JVM."""
    yield from ("#!/bin/sh", "# Its arguments, such as --bootstrap-server, go to kafka-acls.sh.", "set -e")
    for name, grants in users.items():
        calls = defaultdict[tuple[str, tuple[str, ...]], list[str]](list)
        for each in grants:
            calls[each.pattern, each.operations] += _FLAGS[each.resource], each.name
        for (pattern, operations), resources in calls.items():
            words = ["--allow-principal", f"User:{name}", "--resource-pattern-type", _PATTERNS[pattern]]
            words += (word for operation in operations for word in ("--operation", operation))
            yield f'kafka-acls.sh "$@" --add {shlex.join([*words, *resources])}'


def _kafka_user(name: str, grants: Sequence[Acl], cluster: str) -> dict[str, Any]:
    rules = [
        {
            "resource": {"type": each.resource, "name": each.name, "patternType": each.pattern},
            "operations": list(each.operations),
        }
        for each in grants
    ]
    return {
        "apiVersion": "kafka.strimzi.io/v1",
        "kind": "KafkaUser",
        "metadata": {"name": name, "labels": {"strimzi.io/cluster": cluster}},
        "spec": {
            "authentication": {"type": "scram-sha-512"},
            "authorization": {"type": "simple", "acls": rules},
        },
    }
