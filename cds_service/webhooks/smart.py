"""SMART Backend Services: this service's key pairs, and the access tokens that they obtain.

The cryptography libraries are imported when they are needed, since most workers never sign.
"""

import time
import uuid
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlencode

import msgspec

from cds_service import outbound
from cds_service.domain.destinations import Algorithm, FhirServer
from cds_service.webhooks.errors import DeliveryError
from cds_service.webhooks.sender import REPORT_TIMEOUT_S

# SMART allows an assertion five minutes. A minute is left for a server whose clock is behind.
ASSERTION_LIFETIME_S = 240
RENEW_BEFORE_S = 30
MAX_ANSWER_BYTES = 1 << 16

Jwk = dict[str, Any]

_PUBLIC_MEMBERS = ("kty", "kid", "alg", "use", "n", "e", "crv", "x", "y")
_OAUTH_ERRORS = (  # RFC 6749, section 5.2
    "invalid_request",
    "invalid_client",
    "invalid_grant",
    "unauthorized_client",
    "unsupported_grant_type",
    "invalid_scope",
)


def new_key(algorithm: Algorithm) -> Jwk:
    import jwt
    from cryptography.hazmat.primitives.asymmetric import ec, rsa

    is_rsa = algorithm == "RS384"
    key = (
        rsa.generate_private_key(65537, 3072) if is_rsa else ec.generate_private_key(ec.SECP384R1())
    )
    jwk: Jwk = jwt.get_algorithm_by_name(algorithm).to_jwk(key, as_dict=True)
    return jwk | {"kid": uuid.uuid4().hex, "alg": algorithm, "use": "sig"}


def public_jwks(keys: Mapping[str, Jwk]) -> dict[str, list[Jwk]]:
    return {
        "keys": [
            {name: key[name] for name in _PUBLIC_MEMBERS if name in key} for key in keys.values()
        ]
    }


class _Grant(msgspec.Struct):
    access_token: str
    expires_in: float = 0


class AccessTokens:
    """One process's tokens. Each is used until shortly before it expires."""

    def __init__(self) -> None:
        self._tokens: dict[FhirServer, tuple[str, float]] = {}

    def get(self, server: FhirServer, key: Jwk) -> str:
        token, renew_at = self._tokens.get(server, ("", 0.0))
        if (asked_at := time.monotonic()) >= renew_at:
            grant = _request_token(server, key)
            token = grant.access_token
            self._tokens[server] = token, asked_at + grant.expires_in - RENEW_BEFORE_S
        return token

    def forget(self, server: FhirServer) -> None:
        self._tokens.pop(server, None)


def _request_token(server: FhirServer, key: Jwk) -> _Grant:
    import jwt

    claims = {
        "iss": server.client_id,
        "sub": server.client_id,
        "aud": server.token_url,
        "exp": int(time.time()) + ASSERTION_LIFETIME_S,
        "jti": str(uuid.uuid4()),
    }
    assertion = jwt.encode(claims, jwt.PyJWK(key), server.algorithm, {"kid": key["kid"]})
    form = {
        "grant_type": "client_credentials",
        "scope": server.scope,
        "client_assertion_type": "urn:ietf:params:oauth:client-assertion-type:jwt-bearer",
        "client_assertion": assertion,
    }
    headers = {"Content-Type": "application/x-www-form-urlencoded", "Accept": "application/json"}
    deadline = time.monotonic() + REPORT_TIMEOUT_S
    try:
        status, body = outbound.request(
            "POST", server.token_url, headers, deadline, MAX_ANSWER_BYTES, urlencode(form).encode()
        )
    except outbound.FetchError as error:
        raise DeliveryError(f"no access token: {error}") from None
    if status != 200:
        error_code = next((f" {code}" for code in _OAUTH_ERRORS if code.encode() in body), "")
        raise DeliveryError(f"no access token: HTTP {status}{error_code}")
    try:
        return msgspec.json.decode(body, type=_Grant, strict=False)
    except msgspec.DecodeError:
        raise DeliveryError("no access token: the answer has none") from None
