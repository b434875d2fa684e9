"""A real Kafka that demands TLS and SASL, and allows each user only what `headrace topics acls` prints."""

import os
import subprocess
from unittest import mock

from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    AdminClient,
    ResourcePatternType,
    ResourceType,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)

from streams.runtime.kafka.broker import LocalBroker, free_port
from tests.support.command import called
from tests.support.programs import program

RESOURCES = {"topic": "TOPIC", "group": "GROUP", "transactionalId": "TRANSACTIONAL_ID"}
PATTERNS = {"literal": "LITERAL", "prefix": "PREFIXED"}
OPERATIONS = {each.name.replace("_", ""): each for each in AclOperation}


class GuardedBroker(LocalBroker):
    """`address` is the test's own way in, with every right. `guarded` is everybody else's."""

    def __init__(self, folder):
        request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=broker -addext subjectAltName=IP:127.0.0.1"
        pem = subprocess.run(
            [program("openssl"), *request.split(), "-keyout", "-"], check=True, capture_output=True, text=True
        ).stdout
        (folder / "broker.pem").write_text(pem)
        self.certificate = pem[pem.index("-----BEGIN CERTIFICATE") :]
        self._output = folder / "kafka" / "server.log"
        port, self.guarded, controller = free_port(), f"127.0.0.1:{free_port()}", f"127.0.0.1:{free_port()}"
        settings = {
            "listeners": f"PLAINTEXT://127.0.0.1:{port},SASL_SSL://{self.guarded},CONTROLLER://{controller}",
            "controller.quorum.voters": f"1@{controller}",
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,CONTROLLER:PLAINTEXT",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": folder / "broker.pem",
            "sasl.enabled.mechanisms": "SCRAM-SHA-512",
            "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": (
                "org.apache.kafka.common.security.scram.ScramLoginModule required;"
            ),
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
        }
        super().__init__(folder / "kafka", port, settings=settings)

    def start(self):
        """In so short a life, the optimising compiler costs more CPU than it saves."""
        with mock.patch.dict(os.environ, JAVA_TOOL_OPTIONS="-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"):
            super().start()

    def admit(self, prefix):
        """Makes the users, and returns their passwords."""
        return self.grant(called("topics", "acls", "--prefix", prefix, "--format", "json").json)

    def grant(self, users):
        passwords = {user: f"it's {user}'s \"$word\"" for user in users}
        scram = ScramCredentialInfo(ScramMechanism.SCRAM_SHA_512, 4096)
        logins = [
            UserScramCredentialUpsertion(user, scram, word.encode()) for user, word in passwords.items()
        ]
        bindings = [
            AclBinding(
                ResourceType[RESOURCES[grant["resource"]]],
                grant["name"],
                ResourcePatternType[PATTERNS[grant["pattern"]]],
                f"User:{user}",
                "*",
                OPERATIONS[operation.upper()],
                AclPermissionType.ALLOW,
            )
            for user, grants in users.items()
            for grant in grants
            for operation in grant["operations"]
        ]
        admin = AdminClient({"bootstrap.servers": self.address})
        for future in (
            *admin.alter_user_scram_credentials(logins).values(),
            *admin.create_acls(bindings).values(),
        ):
            future.result()
        return passwords

    def denials(self):
        return [line for line in self._output.read_text().splitlines() if " is Denied " in line]
