"""Which cluster a task talks to, and as whom: with the flow's own credentials, or as the worker."""

import base64
from typing import TYPE_CHECKING, Any

from streams.storage.extras import require_extra
from streams.tasks import Context, TaskError
from streams.tasks.pod_template import Json, Part

if TYPE_CHECKING:
    from streams.tasks.families.kubernetes.cluster import Cluster

_IN_CLUSTER = "https://kubernetes.default.svc"


class Connection(Part):
    """It has none of Kestra's properties that name a file, since that would be one of the worker's."""

    master_url: str | None = None
    namespace: str | None = None
    ca_cert_data: str | None = None
    trust_certs: bool = False
    disable_hostname_verification: bool = False
    oauth_token: str | None = None
    client_cert_data: str | None = None
    client_key_data: str | None = None
    username: str | None = None
    password: str | None = None
    # These only tune Kestra's client.
    api_version: Any = None
    client_key_algo: Any = None
    max_concurrent_requests: Any = None
    max_concurrent_requests_per_host: Any = None
    watch_reconnect_interval: Any = None

    @property
    def is_workers(self) -> bool:
        """A credential that a template has left empty must not turn into the worker's identity."""
        own = (self.master_url, self.oauth_token, self.client_cert_data, self.client_key_data, self.password)
        return all(each is None for each in own)

    def server(self, context: Context) -> Json:
        url = _IN_CLUSTER if self.master_url is None else self.master_url.strip()
        server = {"server": url if "://" in url else f"https://{url}"}
        if self.trust_certs:
            return {**server, "insecure-skip-tls-verify": True}
        return {**server, "certificate-authority": _saved(context, "caCertData", self.ca_cert_data)}

    def user(self, context: Context) -> Json:
        if bool(self.client_cert_data) != bool(self.client_key_data):
            raise TaskError("give both `clientCertData` and `clientKeyData`")
        token = (self.oauth_token or "").strip()
        if not (token.isascii() and token.isprintable()):
            raise TaskError("`oauthToken` must be one line of ASCII")
        return {
            "token": token or None,
            "username": self.username,
            "password": self.password,
            "client-certificate": _saved(context, "clientCertData", self.client_cert_data),
            "client-key": _saved(context, "clientKeyData", self.client_key_data),
        }


def connect(
    context: Context,
    connection: Connection | None,
    namespace: str | None,
    *,
    inherits: bool = False,
    for_pod: bool = False,
) -> "Cluster":
    """Any tenant may start a pod in the worker's namespace for pods. All else needs its identity on loan."""
    require_extra("kubernetes", "lightkube")
    from streams.tasks.families.kubernetes.cluster import Access, Cluster

    connection, pods = connection or Connection(), context.services.pods
    namespace = namespace or connection.namespace
    if not connection.is_workers:
        has_own_server = not inherits or connection.master_url is not None
        access = Access(
            connection.server(context) if has_own_server else None,
            connection.user(context),
            checks_hostname=not connection.disable_hostname_verification,
        )
        return Cluster(access, namespace or "default", context)
    namespace, tenant = namespace or (pods and pods.namespace) or "default", context.identity.tenant
    if tenant not in context.services.identity_borrowers:
        advice = f"give `masterUrl` and credentials, or lend the worker's own with --lend-identity {tenant}"
        if not for_pod:
            raise TaskError(advice)
        if not pods:
            raise TaskError(f"the worker has no `pods.namespace` in its --config; set that, or {advice}")
        if namespace != pods.namespace:
            raise TaskError(f"the worker starts pods in {pods.namespace}; leave `namespace` out, or {advice}")
    return Cluster(Access(), namespace, context)


def _saved(context: Context, name: str, written: str | None) -> str | None:
    """Puts PEM, or the base64 of it, where no other task can read it, and returns the path."""
    if not written:
        return None
    try:
        pem = written.encode() if "-----BEGIN" in written else base64.b64decode(written)
    except ValueError:
        pem = b""
    if b"-----BEGIN" not in pem:
        raise TaskError(f"`{name}` must be PEM, or the base64 of it")
    (file := context.scratch_dir / f"{name}.pem").write_bytes(pem)
    return str(file)
