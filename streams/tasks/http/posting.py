"""One post to a service's API. Its URL may be a secret, so no error shows it and no redirect is followed."""

import re
from collections.abc import Mapping
from datetime import timedelta
from typing import Any, NamedTuple

import msgspec

from streams import exact_json
from streams.tasks import Context, TaskError

# A service answers a burst with 429 and `Retry-After`, and has then done nothing.
RATE_LIMITED_TRIES = 5
RETRY_AFTER_SECONDS_MAX = 120
ANSWER_BYTES_MAX = 64 * 2**20

_SHOWN_CHARACTERS = 500
_SECRET_CHARACTERS_MIN = 8  # Masking anything shorter would garble an answer.
_TOKEN = re.compile(r"[^/?&=]{16,}")  # An answer may repeat a part of the URL, such as its path alone.


class Options(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    connect_timeout: timedelta = timedelta(seconds=10)
    read_idle_timeout: timedelta = timedelta(minutes=1)
    headers: dict[str, str] = {}
    # These tune Kestra's client, and change no message.
    read_timeout: Any = None
    connection_pool_idle_timeout: Any = None
    max_content_length: Any = None
    default_charset: Any = None


class Answer(NamedTuple):
    status: int
    headers: dict[str, str]  # by their names in lower case
    text: str


class Post(NamedTuple):
    url: str
    body: dict[str, Any] | bytes  # A map is sent as JSON.
    headers: Mapping[str, str] = {}
    method: str = "POST"

    def send(self, context: Context, service: str, options: Options | None, key: str = "") -> Answer:
        """Returns the answer to the last try, whatever its status. `key` replaces the attempt's own."""
        key = key or context.identity.idempotency_key
        for tries in range(1, RATE_LIMITED_TRIES + 1):
            answer = context.wait_for(lambda: self._try(service, options or Options(), key))
            asked = answer.headers.get("retry-after", "")
            seconds = float(asked) if re.fullmatch(r"[0-9]+(\.[0-9]+)?", asked) else tries
            if answer.status != 429 or seconds > RETRY_AFTER_SECONDS_MAX or tries == RATE_LIMITED_TRIES:
                break
            context.log("INFO", f"{service} asks to wait {seconds:g} s")
            context.sleep(seconds)
        return answer

    def refusal(self, context: Context, service: str, answer: Answer) -> TaskError:
        """An answer may repeat the URL or a key, and the flow need not have had these from `secret()`."""
        path = self.url.strip().split("/", 3)[3:]
        logins = (value.rpartition(" ")[2] for name, value in self.headers.items() if name != "Content-Type")
        tokens = _TOKEN.findall("".join(path))
        said = answer.text.strip()
        for secret in (each for each in (*path, *tokens, *logins) if len(each) >= _SECRET_CHARACTERS_MIN):
            said = said.replace(secret, "******")
        hint = "; the webhook's URL is wrong or incomplete" if 300 <= answer.status < 400 else ""
        shown = context.shorten(said, _SHOWN_CHARACTERS)
        return TaskError(f"{service} answered {answer.status} {shown}".strip() + hint)

    def _try(self, service: str, options: Options, key: str) -> Answer:
        import httpx

        from streams.proxies import transport_to

        headers = httpx.Headers({"Content-Type": "application/json", "Idempotency-Key": key})
        for name, value in (*self.headers.items(), *options.headers.items()):
            if not re.fullmatch(r"[\w-]+:[ -~]*", f"{name}:{value}", re.ASCII):
                raise TaskError(f"the header {name!r} must have a plain name, and one line of ASCII")
            headers[name] = value.strip()
        timeout = httpx.Timeout(
            options.read_idle_timeout.total_seconds(), connect=options.connect_timeout.total_seconds()
        )
        body = self.body if isinstance(self.body, bytes) else exact_json.encode(self.body)
        try:
            with (
                httpx.Client(transport=transport_to(url := self.url.strip()), timeout=timeout) as client,
                client.stream(self.method, url, content=body, headers=headers) as response,
            ):
                content = bytearray()
                for chunk in response.iter_bytes():
                    content += chunk
                    if len(content) > ANSWER_BYTES_MAX:
                        raise TaskError(f"{service} answered with over {ANSWER_BYTES_MAX >> 20} MiB")
                return Answer(response.status_code, dict(response.headers), content.decode(errors="replace"))
        except (httpx.InvalidURL, httpx.UnsupportedProtocol):
            raise TaskError(f"the address of {service} must be a URL that starts with https://") from None
        except httpx.HTTPError as error:
            raise TaskError(f"{service} cannot be reached: {str(error) or type(error).__name__}") from None


def bearer(token: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {token.strip()}"}


def without_nulls(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def json_object(text: str, name: str) -> dict[str, Any]:
    """Reads the property `name`. It is not strict, since a template often leaves a line break in a string."""
    import json

    try:
        value = json.loads(text.removeprefix("\ufeff"), strict=False, parse_float=exact_json.fraction)
        reason = "it is another kind of value"
    except (ValueError, RecursionError) as error:
        value, reason = None, str(error)
    if not isinstance(value, dict):
        raise TaskError(
            f"`{name}` is not a JSON object ({reason}); put a value in with {{{{ value | toJson }}}}"
        )
    return value
