"""`headrace serve`: one replica of some roles."""

import logging
from contextlib import closing
from functools import partial
from pathlib import Path

import click

from streams.agents.replica import ROLES, replica_name
from streams.cli.engine_options import EngineOptions, engine_options
from streams.cli.errors import BadUse
from streams.cli.hosts import replica_of
from streams.cli.kafka_options import KafkaOptions, kafka_options
from streams.cli.lifetime import Signals, settle_memory, start_logging
from streams.cli.options import PORT, data_dir_option, option
from streams.runtime.kafka.admin import TopicAdmin
from streams.runtime.topics import shipped_topics

logger = logging.getLogger(__name__)


@click.command()
@click.argument("roles", metavar="ROLE...", nargs=-1, required=True, type=click.Choice(ROLES))
@kafka_options(required=True)
@data_dir_option
@option("--port", type=PORT)
@engine_options(process_fallback=False)
def serve(
    roles: tuple[str, ...], kafka: KafkaOptions, data_dir: Path, port: int | None, engine: EngineOptions
) -> None:
    """Run one replica of each ROLE: executor, coordinator, worker."""
    if "worker" in roles and engine.has_secrets and not engine.encryption_key:
        raise BadUse(
            "This worker has secrets, and no key to encrypt what is made from them. Set "
            "HEADRACE_ENCRYPTION_KEY, the same on every replica; make one with `openssl rand -base64 32`."
        )
    start_logging()
    signals, roles = Signals(), tuple(dict.fromkeys(roles))
    log = kafka.connect(replica_name(data_dir))
    TopicAdmin(log, shipped_topics()).require()
    installation = engine.installation(log, engine.settings(), engine.storage_in(data_dir), data_dir)
    with closing(installation), replica_of(installation, roles, data_dir, engine) as replica:
        if port:
            from streams.api.server import serve_http

            replica.spawn(
                "http",
                partial(
                    serve_http,
                    "127.0.0.1",
                    port,
                    replica.stopping,
                    ready=lambda: replica.ready,
                    loops=replica.loops,
                ),
            )
        signals.wait(lambda: replica.ready or replica.stopping.is_set())
        settle_memory()
        if replica.ready:
            logger.info("Ready: %s", ", ".join(roles))
        signals.wait(replica.stopping.is_set)
