"""An OpenID Connect provider: its keys, its tokens, and the two ways to sign in there."""

import logging
import time
from collections.abc import Mapping
from contextlib import suppress
from threading import Lock
from typing import Any
from urllib.parse import quote

import httpx
import msgspec
from authlib.oauth2.rfc7636 import create_s256_code_challenge
from joserfc import jws, jwt
from joserfc.errors import InvalidKeyIdError, JoseError
from joserfc.jwk import KeySet

from streams.api.auth.policy import MADE_TOKEN, ProviderSettings
from streams.api.auth.roles import Proof
from streams.api.errors import ApiError
from streams.proxies import transport_to

logger = logging.getLogger(__name__)

TIMEOUT_SECONDS = 5
KEYS_SECONDS = 300  # A key that the provider has withdrawn counts for at most this long.
RETRY_SECONDS = 5.0  # Tokens with unknown keys cannot make the server ask more often than this.
CLOCK_SKEW_SECONDS = 30

_DEVICE_GRANT = "urn:ietf:params:oauth:grant-type:device_code"
# With a symmetric algorithm, anybody could sign with the public key.
_ALGORITHMS = [*(f"{family}{bits}" for family in ("RS", "PS", "ES") for bits in (256, 384, 512)), "Ed25519"]
_REGISTRY = jws.JWSRegistry(algorithms=_ALGORITHMS, strict_check_header=False)
_MALFORMED = (JoseError, msgspec.DecodeError, ValueError, TypeError, KeyError, AttributeError, RecursionError)

Json = dict[str, Any]


class Declined(ApiError):
    """The provider has answered with one of OAuth's errors."""

    def __init__(self, answer: Mapping[str, Any]) -> None:
        self.code = str(answer["error"])
        super().__init__(401, f"The provider declined: {answer.get('error_description') or self.code}")


def claimed_issuer(token: str) -> object:
    """Returns the issuer that a JWT names, unchecked, or None if the token is no JWT."""
    with suppress(*_MALFORMED):
        return msgspec.json.decode(jws.extract_compact(token.encode()).payload)["iss"]
    return None


class Provider:
    """Its methods block on the network. Any thread may call them."""

    def __init__(
        self, settings: ProviderSettings, client_secret: str | None, others: tuple[str, ...] = ()
    ) -> None:
        """`others` are the other providers' longer prefixes, with which its own names must not begin."""
        self.settings = settings
        self._others = others
        self._client_secret = client_secret
        self._lock = Lock()
        self._known: tuple[Json, KeySet] | None = None
        self._outage = ""
        self._asked_at = -float("inf")

    def bearer_of(self, token: str) -> Proof:
        if not self.settings.audience:
            raise ApiError(401, "This provider's tokens are not accepted, since it has no `audience` here")
        settings, claims = self.settings, self._claims(token, self.settings.audience)
        if settings.machine_claim and settings.user_claim not in claims:
            # A person's JWT may lack the claim too. With their groups, they could approve under two names.
            return Proof(self._name(claims, settings.machine_claim), settings.issuer)
        return self._person(claims)

    def authorization_url(self, redirect_uri: str, state: str, nonce: str, verifier: str) -> str:
        query = {
            "response_type": "code",
            "client_id": self.settings.client_id,
            "scope": self._scope,
            "redirect_uri": redirect_uri,
            "state": state,
            "nonce": nonce,
            "code_challenge": create_s256_code_challenge(verifier),
            "code_challenge_method": "S256",
        }
        return str(httpx.URL(self._endpoint("authorization")).copy_merge_params(query))

    def redeem_code(self, code: str, redirect_uri: str, nonce: str, verifier: str) -> Proof:
        form = {"code": code, "redirect_uri": redirect_uri, "code_verifier": verifier}
        return self._signed_in(self._post("token", grant_type="authorization_code", **form), nonce=nonce)

    def start_device(self) -> Json:
        return self._post("device_authorization", scope=self._scope)

    def redeem_device_code(self, code: str) -> Proof:
        return self._signed_in(self._post("token", grant_type=_DEVICE_GRANT, device_code=code))

    @property
    def _scope(self) -> str:
        return " ".join(dict.fromkeys(["openid", *self.settings.scopes]))

    def _signed_in(self, tokens: Json, **expected: str) -> Proof:
        claims = self._claims(str(tokens.get("id_token")), str(self.settings.client_id), **expected)
        lacks_some = not claims.keys() >= {self.settings.user_claim, self.settings.groups_claim}
        if lacks_some and (url := self._discovered()[0].get("userinfo_endpoint")):
            more = self._ask("GET", url, headers={"Authorization": f"Bearer {tokens.get('access_token')}"})
            claims = more | claims if more.get("sub") == claims["sub"] else claims
        return self._person(claims)

    def _claims(self, token: str, audience: str, **expected: str) -> Json:
        values = {"iss": self.settings.issuer, "aud": audience, **expected}
        checks: Json = {name: {"essential": True, "value": value} for name, value in values.items()}
        checks |= {name: {"essential": True} for name in ("exp", "sub")}
        try:
            try:
                claims = jwt.decode(token, self._discovered()[1], registry=_REGISTRY).claims
            except InvalidKeyIdError:  # The provider may have a new key.
                claims = jwt.decode(
                    token, self._discovered(is_key_unknown=True)[1], registry=_REGISTRY
                ).claims
            jwt.JWTClaimsRegistry(leeway=CLOCK_SKEW_SECONDS, **checks).validate(claims)
        except _MALFORMED as error:
            cause = (error.description or error.error) if isinstance(error, JoseError) else "it is malformed"
            raise ApiError(401, f"The token is refused: {cause}") from None
        return claims

    def _person(self, claims: Json) -> Proof:
        settings = self.settings
        name, groups = self._name(claims, settings.user_claim), claims.get(settings.groups_claim)
        if settings.user_claim == "email" and claims.get("email_verified") in (False, "false"):
            raise ApiError(401, "The provider has not verified this email address")
        listed = groups if isinstance(groups, list) else [groups]
        named = (settings.prefix + each for each in listed if isinstance(each, str))
        return Proof(
            name, settings.issuer, tuple(each for each in named if not each.startswith(self._others))
        )

    def _name(self, claims: Json, claim: str) -> str:
        name, prefix = claims.get(claim), self.settings.prefix
        if not name or not isinstance(name, str) or (prefix + name).startswith((MADE_TOKEN, *self._others)):
            raise ApiError(401, f"The provider gives no usable name in the claim `{claim}`")
        return prefix + name

    def _endpoint(self, kind: str) -> str:
        if not (url := self._discovered()[0].get(f"{kind}_endpoint")):
            raise ApiError(501, f"The provider {self.settings.issuer} has no {kind}_endpoint")
        return str(url)

    def _discovered(self, *, is_key_unknown: bool = False) -> tuple[Json, KeySet]:
        """Returns the provider's description and keys. During an outage the last ones serve."""

        def is_due() -> bool:
            return time.monotonic() - self._asked_at > (
                RETRY_SECONDS if self._outage or is_key_unknown else KEYS_SECONDS
            )

        # A request that the known keys can serve does not wait for another's question.
        if is_due() and self._lock.acquire(blocking=self._known is None or is_key_unknown):
            try:
                if is_due():
                    self._discover()
            finally:
                self._lock.release()
        if self._known is None:
            raise ApiError(503, self._outage)
        return self._known

    def _discover(self) -> None:
        issuer = self.settings.issuer
        try:
            described: Any = self._ask("GET", f"{issuer.removesuffix('/')}/.well-known/openid-configuration")
            if described["issuer"] != issuer:
                raise ApiError(503, f"The provider {issuer} calls itself {described['issuer']}")
            keys: Any = self._ask("GET", described["jwks_uri"])
            self._known, self._outage = (described, KeySet.import_key_set(keys)), ""
        except (ApiError, *_MALFORMED) as error:
            self._outage = str(error) if isinstance(error, ApiError) else f"{issuer} gives no usable keys"
            logger.warning("%s", self._outage)
        self._asked_at = time.monotonic()

    def _post(self, kind: str, **form: str) -> Json:
        client, secret = str(self.settings.client_id), self._client_secret
        auth = (quote(client, safe=""), quote(secret, safe="")) if secret else None
        return self._ask("POST", self._endpoint(kind), data={"client_id": client, **form}, auth=auth)

    def _ask(self, method: str, url: str, **request: Any) -> Json:
        try:
            with httpx.Client(transport=transport_to(url), timeout=TIMEOUT_SECONDS) as client:
                response = client.request(method, url, **request)
            answer = dict(response.json())
            if "error" in answer and not response.is_server_error:
                raise Declined(answer)
            response.raise_for_status()
        except (httpx.HTTPError, httpx.InvalidURL, ValueError, TypeError) as error:
            cause = str(error).partition("\n")[0] if isinstance(error, httpx.HTTPError) else "it is not JSON"
            raise ApiError(503, f"The provider gave no usable answer at {url}: {cause}") from None
        return answer
