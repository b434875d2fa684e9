"""Every role in one process, with a key of its own and, unless it is given one, a Kafka of its own."""

import fcntl
import re
import socket
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from confluent_kafka.cimpl import NewTopic

from streams.engine.questions.about_events import TOPIC_PATTERN
from streams.runtime.errors import SetupError
from streams.runtime.kafka.admin import Sizing, TopicAdmin
from streams.runtime.kafka.broker import free_port
from streams.runtime.kafka.cluster import translated
from streams.runtime.kafka.log import KafkaLog
from streams.runtime.memory import MemoryLog
from streams.runtime.topics import shipped_topics
from streams.server.assembly import run_replica
from streams.server.broker import KAFKA_PORT, RESTING_JAVA, has_died, local_broker
from streams.server.lifetime import Signals
from streams.server.membership import may_use_own_key
from streams.server.own_key import own_key
from streams.server.plan import Plan
from streams.server.replica import replica_name
from streams.server.settings.kafka import KafkaSettings
from streams.storage import Keyring

LOCAL_PARTITIONS = 4
MEMORY_TAILS = {"execution-command": 10_000}  # `execution export` reads these again.


def run_dev(plan: Plan, kafka: KafkaSettings | None, *, may_join: bool) -> None:
    """Without `kafka` the log is in memory. `may_join` allows an installation that it has not set up."""
    signals = Signals()
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        keys, local = [stack.enter_context(_locked_key(plan.data_dir))], None
        if kafka is None or not kafka.address:
            plan = replace(plan, engine=plan.engine.on_own_topics())
        if kafka is None:
            run_replica(plan, MemoryLog(shipped_topics(), tails=MEMORY_TAILS), signals, keys)
            return
        if not kafka.address:
            local = stack.enter_context(local_broker(plan.data_dir, _kafka_port(), signals, RESTING_JAVA))
            kafka = replace(kafka, address=local.address)
        log = kafka.connect(replica_name(plan.data_dir), is_alone=local is not None)
        if not (local or may_join or may_use_own_key(Keyring(keys), log)):
            raise SetupError(
                "HEADRACE_KAFKA names an installation that this `dev` has not set up, and whose flows it "
                "could replace. Type --kafka to join it, or unset the variable."
            )
        is_new_and_local = local and not log.has("execution-command")
        TopicAdmin(log, shipped_topics()).apply(Sizing(LOCAL_PARTITIONS if is_new_and_local else None))
        if local:
            _create_writable_topics(log, plan.engine.config.writable_topics)
        run_replica(plan, log, signals, keys, lambda: local is not None and has_died(local))


def _create_writable_topics(log: KafkaLog, writable: Mapping[str, Sequence[str]]) -> None:
    """Creates those that are named in full, since an Emit creates none."""
    named = {name for names in writable.values() for name in names if re.match(TOPIC_PATTERN, name)}
    with translated("create the writableTopics"):
        for name in sorted(named.difference(log.admin.list_topics().topics)):
            log.admin.create_topics([NewTopic(name, LOCAL_PARTITIONS)])[name].result()


def _kafka_port() -> int:
    """Returns the usual port, or a free one if that is taken."""
    try:
        with socket.create_server(("127.0.0.1", KAFKA_PORT)):
            return KAFKA_PORT
    except OSError:
        return free_port()


@contextmanager
def _locked_key(data_dir: Path) -> Iterator[str]:
    """The key's lock keeps a second `dev` away from this one's Kafka."""
    key = own_key(data_dir)
    with (data_dir / "key").open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SetupError(
                f"Another `headrace dev` uses {data_dir}. Give each its own --data-dir."
            ) from None
        yield key
