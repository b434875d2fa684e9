"""Secrets from a real Vault, over TLS. Only Kubernetes' token review is a stand-in."""

import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import pytest
from joserfc import jwt
from joserfc.jwk import RSAKey

from streams.runtime.kafka.broker import free_port
from streams.server.settings.engine import services
from streams.storage import Secrets, StorageError
from streams.storage.secrets import open_store
from tests.support.command import called, headrace, save
from tests.support.processes import Processes
from tests.support.programs import program
from tests.support.waiting import until

ROOT_TOKEN = "root-of-the-test"


class Vault:
    def __init__(self, folder, port):
        self.folder, self.address = folder, f"https://127.0.0.1:{port}"
        self.ca_file = str(folder / "vault-ca.pem")

    def send(self, path, method="POST", /, **body):
        return httpx.request(
            method,
            f"{self.address}/v1/{path}",
            json=body,
            headers={"X-Vault-Token": ROOT_TOKEN},
            verify=ssl.create_default_context(cafile=self.ca_file),
            trust_env=False,
            timeout=60,
        ).raise_for_status()

    def is_ready(self):
        try:
            return bool(self.send("secret/data/ready", data={"a": "b"}))
        except (OSError, httpx.HTTPError):
            return False

    def file(self, text):
        (file := self.folder / "credential").write_text(f"\ufeff{text}\r\n")
        return str(file)

    def options(self, **given):
        if not given.keys() & {"appRole", "kubernetes", "tokenFile"}:
            token = self.send("auth/token/create", policies=["reader"]).json()["auth"]["client_token"]
            given["tokenFile"] = self.file(token)
        return {"type": "vault", "address": self.address, "caFile": self.ca_file, **given}

    def secrets(self, directory=None, **given):
        return Secrets({"SECRET_FAR": "ZW52"}, directory, open_store(self.options(**given)))


@pytest.fixture(scope="module")
def vault(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("vault"), free_port()
    with Processes(folder, quiet=True) as processes:
        processes.start(
            *(program("vault"), "server", "-dev-tls", "-dev-no-store-token", f"-dev-tls-cert-dir={folder}"),
            *(f"-dev-listen-address=127.0.0.1:{port}", f"-dev-root-token-id={ROOT_TOKEN}"),
        )
        vault = Vault(folder, port)
        until(vault.is_ready)
        vault.send("sys/policy/reader", policy='path "secret/data/headrace/*" { capabilities = ["read"] }')
        vault.send("secret/data/headrace/main", data={"db": "tenant's", "Json": {"port": 5432}, "empty": ""})
        vault.send("secret/data/headrace/main/company", data={"DB": "company's"})
        vault.send("secret/data/headrace/main/company.gone", data={"db": "deleted"})
        vault.send("secret/data/headrace/main/company.gone", "DELETE")
        yield vault


@pytest.mark.parametrize(
    ("namespace", "key", "value"),
    [
        ("company.team", "db", "company's"),
        ("company.gone", "db", "company's"),
        ("other", "DB", "tenant's"),
        ("other", "json", '{"port":5432}'),
        ("other", "empty", ""),
        ("other", "far", "env"),
    ],
)
def test_the_nearest_scope_wins(vault, namespace, key, value):
    assert vault.secrets().get("main", namespace, key) == value


def test_scopes_are_those_of_files(vault, tmp_path):
    (tmp_path / "main").mkdir()
    (tmp_path / "main/db").write_text("file's")
    secrets = vault.secrets(tmp_path)
    assert [secrets.get("main", each, "db") for each in ("other", "company")] == ["file's", "company's"]
    with pytest.raises(StorageError, match="not for the flows of other"):
        secrets.get("main", "other", "db", "company")
    with pytest.raises(StorageError, match="cannot find"):
        secrets.get("second", "company", "db", "../main")


def test_an_app_role_logs_in_again_when_its_token_has_gone(vault):
    vault.send("sys/auth/approle", type="approle")
    vault.send("auth/approle/role/worker", token_policies=["reader"])
    role = vault.send("auth/approle/role/worker/role-id", "GET").json()["data"]["role_id"]
    secrets = vault.secrets(appRole={"roleId": role, "secretIdFile": vault.file("wrong")})
    for _ in range(10):  # Five refused logins would lock the role.
        with pytest.raises(StorageError, match=r"cannot log in at auth/approle .* invalid role or secret ID"):
            secrets.get("main", "other", "db")
    vault.file(vault.send("auth/approle/role/worker/secret-id").json()["data"]["secret_id"])
    assert secrets.get("main", "other", "db") == "tenant's"
    vault.send("sys/leases/revoke-prefix/auth/approle", sync=True)
    assert secrets.get("main", "other", "db") == "tenant's"


class TokenReview(BaseHTTPRequestHandler):
    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        user = {"username": "system:serviceaccount:flows:headrace", "uid": "1"}
        self.send_response(201)
        self.end_headers()
        status = {"authenticated": True, "user": user, "audiences": ["vault"]}
        self.wfile.write(json.dumps(asked | {"status": status}).encode())


def test_a_pod_logs_in_with_its_service_account(vault):
    account = {"namespace": "flows", "serviceaccount": {"name": "headrace", "uid": "1"}}
    claims = {"sub": "system:serviceaccount:flows:headrace", "aud": ["vault"], "iat": 1, "exp": 2**32}
    token = jwt.encode({"alg": "RS256"}, claims | {"kubernetes.io": account}, RSAKey.generate_key(2048))
    with HTTPServer(("127.0.0.1", 0), TokenReview) as cluster:
        threading.Thread(target=cluster.handle_request, daemon=True).start()
        host = f"http://127.0.0.1:{cluster.server_port}"
        vault.send("sys/auth/kubernetes", type="kubernetes")
        vault.send("auth/kubernetes/config", kubernetes_host=host, disable_local_ca_jwt=True)
        bound = {"bound_service_account_names": "headrace", "bound_service_account_namespaces": "flows"}
        vault.send("auth/kubernetes/role/headrace", token_policies=["reader"], audience="vault", **bound)
        secrets = vault.secrets(kubernetes={"role": "headrace", "tokenFile": vault.file(token)})
        assert secrets.get("main", "other", "db") == "tenant's"


def test_a_fault_is_never_taken_for_a_missing_secret(vault):
    def fails(cause, **options):
        with pytest.raises(StorageError, match=cause):
            vault.secrets(**options).get("main", "other", "far")

    fails("cannot be reached: .*refused", address=f"https://127.0.0.1:{free_port()}")
    fails("CERTIFICATE_VERIFY_FAILED", caFile=None)
    fails("permission denied", path="forbidden")
    fails("no handler for route", mount="absent", tokenFile=vault.file(ROOT_TOKEN))
    fails("on one line", tokenFile=vault.file("two\nlines"))


def test_the_credential_is_hidden_from_scripts(vault, tmp_path):
    made = services(tmp_path / "storage", None, tmp_path / "work", (), vault.options())
    assert vault.folder / "credential" in made.private_paths


class Reversing:
    private_paths = ()

    def __init__(self, options):
        self.scope = options["scope"]

    def find(self, tenant, namespace, key):
        return key[::-1] if namespace == self.scope else None


@pytest.mark.parametrize(
    ("store", "shown"),
    [
        ({"type": f"{__name__}:Reversing", "scope": "default"}, "cba"),
        ({"type": "nowhere:Safe"}, "`type` must be vault or MODULE:CLASS"),
        ({"type": "vault", "address": "https://127.0.0.1"}, "give one of"),
    ],
)
def test_the_configuration_names_the_store(tmp_path, monkeypatch, store, shown):
    monkeypatch.chdir(tmp_path)
    (config := tmp_path / "config.json").write_text(json.dumps({"secretStore": store}))
    ended = called("eval", "--config", config, "{{ secret('abc') }}")
    assert shown in ended.out + ended.err


def test_a_sealed_vault_fails_the_attempt_with_its_cause(vault, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (config := tmp_path / "config.json").write_text(json.dumps({"secretStore": vault.options()}))
    flow = """tasks: [{id: a, type: Log, message: "it is {{ secret('db') ?? 'absent' }}"}]"""
    save(tmp_path / "flow.yaml", flow)
    ran = headrace("run", "--config", config, "flow.yaml")
    assert "it is ******" in ran.out + ran.err
    vault.send("sys/seal")
    ran = headrace("run", "--config", config, "flow.yaml")
    assert "Vault is sealed (HTTP 503)" in ran.out + ran.err
