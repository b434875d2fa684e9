"""The options of a process that runs the engine."""

from dataclasses import replace

import click

from streams.cli.errors import BadUse
from streams.cli.options.common import (
    COUNT,
    DURATION,
    FOLDER,
    Decorator,
    as_bad_parameter,
    bundle,
    config_option,
    option,
    plugins_option,
)
from streams.cli.options.names import checked_name
from streams.cli.options.private import mask_arguments, private_paths
from streams.engine.effects import Settings
from streams.engine.records.jobs import DEFAULT_GROUP
from streams.engine.times import iso_duration
from streams.flow.grammar.tasks import KINDS
from streams.flow.grammar.triggers import TRIGGER_KINDS
from streams.server.settings.engine import EngineSettings
from streams.storage import Keyring, parse_location
from streams.tasks import specs
from streams.tasks.families.kubernetes.privileges import PRIVILEGES as POD_PRIVILEGES
from streams.tasks.pod_template import ENGINE
from streams.tasks.scripts.docker_options import PRIVILEGES
from streams.user_files.config import CONTAINER_ENGINES
from streams.worker.agent import SLOTS_DEFAULT

DRAIN_DEFAULT = "PT25S"
LEASE_MIN = 2000  # A worker's heartbeats are a second apart.


def keyring_of(keys: str) -> Keyring:
    with as_bad_parameter("--encryption-key"):
        return Keyring(keys.split(","))


def _completed(engine: EngineSettings) -> EngineSettings:
    """Checks the settings, and keeps their secrets from a flow's code."""
    mask_arguments()
    if engine.lease < LEASE_MIN:
        raise BadUse(f"--lease must be at least {iso_duration(LEASE_MIN)}: workers beat once a second.")
    checked_name(engine.worker_group)
    if engine.encryption_key:
        keyring_of(engine.encryption_key)
    if engine.container_engine == ENGINE and not engine.config.pods:
        raise BadUse(f"--container-engine {ENGINE} needs `pods.namespace` in the --config file.")
    for name in (each.type for each in engine.config.plugin_configurations):
        if name in KINDS or name in TRIGGER_KINDS or (name in specs() and not specs()[name].is_java):
            click.echo(f"warning: {name} runs in Python, which ignores `pluginConfigurations`", err=True)
    return replace(engine, private_paths=private_paths(starts_pods=engine.config.pods is not None))


storage_option = option(
    "--storage",
    type=parse_location,
    metavar="DIR|URL",
    show_default="storage in the data dir",
    help="Files and KV: a folder that every replica sees, or s3://bucket/prefix.",
)
key_option = option(
    "--encryption-key", metavar="KEY,...", help="Base64 keys for secret values; the first encrypts."
)
secrets_option = option("--secrets-dir", type=FOLDER, help="A file per secret, beside SECRET_* variables.")

fallback_option = option(
    "--allow-process-fallback/--no-process-fallback",
    default=False,
    help="Where no container engine answers, run scripts as plain processes.",
)
container_engine_option = option(
    "--container-engine",
    type=click.Choice(list(CONTAINER_ENGINES)),
    default="auto",
    help="What runs a script's container.",
)
allow_container_option = option(
    "--allow-container",
    type=click.Choice(list(dict.fromkeys([*PRIVILEGES, *POD_PRIVILEGES]))),
    multiple=True,
    help="Lets a flow's container or pod have this, which can open the worker to it. Repeatable.",
)


def _duration_option(name: str, default: int | None, purpose: str) -> Decorator:
    return option(name, type=DURATION, default=iso_duration(default or 0), help=purpose)


engine_options = bundle(
    "engine",
    EngineSettings,
    config_option,
    plugins_option,
    storage_option,
    secrets_option,
    key_option,
    _duration_option("--keep-jobs", Settings.keep_jobs, "How long an ended execution's jobs stay."),
    _duration_option("--keep-executions", Settings.keep_executions, "How long its rows stay."),
    _duration_option("--keep-markers", Settings.keep_markers, "How long its id then stays taken."),
    _duration_option("--lease", Settings.lease, "How long a silent worker keeps its jobs."),
    option("--deliveries", type=COUNT, default=Settings.deliveries, help="Workers that a job may outlive."),
    option("--running-limit", type=COUNT, help="Executions that run at once in all, subflows aside."),
    option(
        "--ring-limit",
        type=COUNT,
        default=Settings.ring_limit,
        help="Executions that flows which start each other may make of one start.",
    ),
    option("--worker-group", metavar="NAME", default=DEFAULT_GROUP, help="The group that the worker serves."),
    option("--slots", type=COUNT, default=SLOTS_DEFAULT, help="Tasks that the worker runs at once."),
    option("--drain", type=DURATION, default=DRAIN_DEFAULT, help="Time for running tasks on a stop."),
    fallback_option,
    container_engine_option,
    allow_container_option,
    option(
        "--lend-identity",
        metavar="TENANT",
        multiple=True,
        help="Lets this tenant's S3, git, Python and Kubernetes tasks use the worker's identity. Repeatable.",
    ),
    option(
        "--java-option",
        metavar="OPTION",
        multiple=True,
        help="For the JVMs that run Java plugins, such as -Xmx2g. Repeatable.",
    ),
    then=_completed,
)
