"""A flow's schema registry, by Confluent's API and with the settings of its Java serializers.

Confluent's Python client is not used: its settings reach the worker's files and identity, and its waits
cannot be cancelled.
"""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Literal
from urllib.parse import quote

import msgspec

from streams.flow.problems import Finding
from streams.flow.properties import PropertyError, convert, struct_fields
from streams.tasks import Context, TaskError
from streams.tasks.errors import without_value

if TYPE_CHECKING:
    import httpx

REQUEST_SECONDS = 10
PAUSE_SECONDS = (0, 0.5, 2)  # before each round of the registry's addresses

_MEDIA_TYPE = "application/vnd.schemaregistry.v1+json"
_NO_SUCH_SCHEMA = 40403
_Strategy = Literal[
    "io.confluent.kafka.serializers.subject.TopicNameStrategy",
    "io.confluent.kafka.serializers.subject.RecordNameStrategy",
    "io.confluent.kafka.serializers.subject.TopicRecordNameStrategy",
]


class Vendor(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    type: Literal["io.kestra.plugin.kafka.registry.ConfluentSchemaRegistry"]
    schema_registry_url: str


class Settings(msgspec.Struct, rename=lambda name: name.replace("_", "."), forbid_unknown_fields=True):
    """The `serdeProperties` that AVRO takes."""

    schema_registry_url: str = ""
    schema_registry_ssl_truststore_certificates: str | None = None
    schema_registry_ssl_truststore_type: Literal["PEM"] = "PEM"
    basic_auth_credentials_source: Literal["URL", "USER_INFO"] = "URL"
    basic_auth_user_info: str | None = None
    schema_registry_basic_auth_user_info: str | None = None
    bearer_auth_credentials_source: Literal["STATIC_TOKEN"] = "STATIC_TOKEN"
    bearer_auth_token: str | None = None
    auto_register_schemas: bool = True
    use_latest_version: bool = False
    normalize_schemas: bool = False
    key_subject_name_strategy: _Strategy | None = None
    value_subject_name_strategy: _Strategy | None = None
    avro_use_logical_type_converters: bool = True  # Dates and their numbers are both taken, whatever it is.
    specific_avro_reader: Literal[False] = False


class Reference(msgspec.Struct):
    subject: str
    version: int


class Registered(msgspec.Struct, rename="camel"):
    id: int = 0
    schema: str = ""
    schema_type: str = "AVRO"
    references: list[Reference] | None = None


class _Refusal(msgspec.Struct):
    error_code: int = 0
    message: str = ""


def settings_suit_avro(task: dict[str, Any]) -> Iterator[Finding]:
    """The rule for `validate`. Other serializers read no settings, so any of a registry's may stay."""
    serdes = (task.get(part + end) for part in ("key", "value") for end in ("Serializer", "Deserializer"))
    if "AVRO" in serdes and isinstance(given := task.get("serdeProperties"), dict):
        for name in given:
            if name not in struct_fields(Settings) and "{{" not in name:
                yield Finding(("serdeProperties", name), f"AVRO does not take the setting `{name}`")


class Registry:
    """Whatever the registry is to blame for is a TaskError, so that no record is taken for unreadable."""

    def __init__(self, properties: Mapping[str, str] | None, vendor: Vendor | None) -> None:
        try:
            self.settings: Settings = convert(properties or {}, Settings)
        except PropertyError as error:
            raise TaskError(f"`serdeProperties` does not suit AVRO: {without_value(error)}") from None
        urls = vendor.schema_registry_url if vendor else self.settings.schema_registry_url
        self._urls = [each.strip().rstrip("/") for each in urls.split(",")]
        if not all(each.startswith(("http://", "https://")) for each in self._urls):
            raise TaskError("AVRO needs `schema.registry.url` in `serdeProperties`, with http:// or https://")

    def subject(self, topic: str, part: str, record_name: str | None) -> str:
        strategy = getattr(self.settings, f"{part}_subject_name_strategy") or ".TopicNameStrategy"
        if strategy.endswith(".TopicNameStrategy"):
            return f"{topic}-{part}"
        if record_name is None:
            raise TaskError(f"`{part}.subject.name.strategy` needs `{part}AvroSchema`, of a named type")
        return record_name if strategy.endswith(".RecordNameStrategy") else f"{topic}-{record_name}"

    def id_of(self, context: Context, subject: str, schema: str) -> int:
        """Registers the schema, or only looks it up if `auto.register.schemas` is false."""
        action = "/versions" if self.settings.auto_register_schemas else ""
        query = "?normalize=true" if self.settings.normalize_schemas else ""
        return self._ask(context, f"/subjects/{quote(subject, safe='')}{action}{query}", schema).id

    def version(self, context: Context, subject: str, version: int | str) -> Registered:
        query = "" if version == "latest" else "?deleted=true"  # Old records still refer to a deleted one.
        return self._ask(context, f"/subjects/{quote(subject, safe='')}/versions/{version}{query}")

    def schema(self, context: Context, number: int) -> Registered | None:
        try:
            return self._ask(context, f"/schemas/ids/{number}")
        except _NoSuchSchema:
            return None

    def _ask(self, context: Context, path: str, schema: str | None = None) -> Registered:
        import httpx

        for pause in PAUSE_SECONDS:
            context.sleep(pause)
            for url in self._urls:
                title = f"the schema registry at {url.partition('//')[2].rpartition('@')[2]}"
                try:
                    answer = context.wait_for(lambda: self._send(url + path, schema))  # noqa: B023
                except (httpx.HTTPError, httpx.InvalidURL, OSError) as error:
                    # These two quote the address or a header, either of which may hold a login.
                    is_ours = isinstance(error, httpx.InvalidURL | httpx.LocalProtocolError)
                    reason = "its address or login is malformed" if is_ours else error
                    fault = f"{title} did not answer: {reason}"
                    continue
                if not (answer.is_server_error or answer.status_code in (408, 429)):
                    return _read(answer, f"{title} answered {answer.status_code} for {path}")
                fault = f"{title} answered {answer.status_code}"
        raise TaskError(fault)

    def _send(self, url: str, schema: str | None) -> "httpx.Response":
        import ssl

        import httpx

        from streams.proxies import transport_to

        settings, headers = self.settings, {"Accept": _MEDIA_TYPE, "Content-Type": _MEDIA_TYPE}
        if token := settings.bearer_auth_token:
            headers["Authorization"] = f"Bearer {token.strip()}"
        login = settings.basic_auth_user_info or settings.schema_registry_basic_auth_user_info
        auth = httpx.BasicAuth(*login.partition(":")[::2]) if login else None
        trusted = settings.schema_registry_ssl_truststore_certificates
        # Plain HTTP is spared the reading of the system's certificates, which takes longer than the request.
        tls = ssl.create_default_context(cadata=trusted) if trusted else url.startswith("https")
        with httpx.Client(transport=transport_to(url, tls), auth=auth, timeout=REQUEST_SECONDS) as client:
            if schema is None:
                return client.get(url, headers=headers)
            return client.post(url, headers=headers, json={"schema": schema})


class _NoSuchSchema(TaskError):
    """The registry itself says so. A bare 404 may come from a proxy in front of one that is down."""


def _read(answer: "httpx.Response", title: str) -> Registered:
    try:
        if not answer.is_success:
            refusal = msgspec.json.decode(answer.content, type=_Refusal)
            kind = _NoSuchSchema if refusal.error_code == _NO_SUCH_SCHEMA else TaskError
            raise kind(f"{title}: {refusal.message[:1000]}")
        found = msgspec.json.decode(answer.content, type=Registered)
    except ValueError:
        found = Registered()
    if not (found.id or found.schema):
        raise TaskError(f"{title}, and not as a registry does")
    return found
