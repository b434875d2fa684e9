"""SASL and TLS against a real broker that demands them."""

import base64
import json
import subprocess
import time
from pathlib import Path

import pytest
from confluent_kafka.admin import NewTopic

from streams.runtime.errors import SetupError
from streams.runtime.kafka.admin import Sizing, TopicAdmin
from streams.runtime.kafka.broker import LocalBroker, free_port
from streams.runtime.kafka.cluster import Cluster
from streams.runtime.kafka.log import KafkaLog
from tests.runtime.counter import TOPICS
from tests.runtime.test_kafka import add_and_count
from tests.tasks.worker import Worker

MODULES = "org.apache.kafka.common.security"
PLAIN = {"sasl.mechanism": "PLAIN", "sasl.username": "engine", "sasl.password": "right"}
OAUTH = {"sasl.mechanism": "OAUTHBEARER", "oauth_cb": "tests.runtime.test_security:unsigned_token"}


def unsigned_token(_config):
    expiry = time.time() + 3600
    parts = [{"alg": "none"}, {"sub": "engine", "iat": time.time() - 60, "exp": expiry}]
    encoded = [base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") for part in parts]
    return ".".join([*encoded, ""]), expiry


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    directory = tmp_path_factory.mktemp("secured")
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=broker -addext subjectAltName=IP:127.0.0.1"
    files = "-keyout key.pem -out cert.pem"
    subprocess.run(
        ["openssl", *request.split(), *files.split()], cwd=directory, check=True, capture_output=True
    )
    (directory / "both.pem").write_text(
        (directory / "key.pem").read_text() + (directory / "cert.pem").read_text()
    )
    inner, outer, controller = (f"127.0.0.1:{free_port()}" for _ in range(3))
    settings = {
        "listeners": f"PLAINTEXT://{inner},SASL_SSL://{outer},CONTROLLER://{controller}",
        "controller.quorum.voters": f"1@{controller}",
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,CONTROLLER:PLAINTEXT",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": directory / "both.pem",
        "sasl.enabled.mechanisms": "PLAIN,OAUTHBEARER",
        "listener.name.sasl_ssl.plain.sasl.jaas.config": (
            f'{MODULES}.plain.PlainLoginModule required user_engine="right";'
        ),
        "listener.name.sasl_ssl.oauthbearer.sasl.jaas.config": (
            f'{MODULES}.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker";'
        ),
    }
    with LocalBroker(directory, int(inner.split(":")[1]), settings=settings):
        tls = {"security.protocol": "SASL_SSL", "ssl.ca.location": str(directory / "cert.pem")}
        yield lambda prefix, properties: KafkaLog(Cluster(outer, prefix, tls | properties), "test")


@pytest.mark.parametrize("properties", [PLAIN, OAUTH], ids=["plain", "oauthbearer"])
def test_an_agent_runs_over_sasl_and_tls(secured, properties):
    log = secured(properties["sasl.mechanism"], properties)
    TopicAdmin(log, TOPICS).apply(Sizing(1))
    assert add_and_count(log, 2) == [1, 2]


def test_a_wrong_password_is_named_as_the_cause(secured):
    with pytest.raises(SetupError, match="Invalid username or password"):
        secured("", PLAIN | {"sasl.password": "wrong"})


def test_the_kafka_tasks_log_in_with_javas_properties(secured, tmp_path):
    log, worker = secured("tasks.", PLAIN), Worker(tmp_path)
    log.admin.create_topics([NewTopic("orders", 1)])["orders"].result()

    def login(password):
        jaas = f'{MODULES}.plain.PlainLoginModule required username="engine" password="{password}";'
        properties = {
            "bootstrap.servers": log.cluster.address,
            "security.protocol": "SASL_SSL",
            "ssl.truststore.type": "PEM",
            "ssl.truststore.certificates": Path(log.cluster.properties["ssl.ca.location"]).read_text(),
            "sasl.mechanism": "PLAIN",
            "sasl.jaas.config": jaas,
        }
        return {"topic": "orders", "properties": properties}

    produce, consume = "io.kestra.plugin.kafka.Produce", "io.kestra.plugin.kafka.Consume"
    worker.outputs(produce, login("right"), from_={"value": "one"}, transactional=False)
    assert worker.outputs(consume, login("right"))["messagesCount"] == 1
    assert "Kafka refused the login" in worker.error(consume, login("wrong"))
    assert "Kafka refused the login" in worker.error(produce, login("wrong"), from_={"value": "two"})
