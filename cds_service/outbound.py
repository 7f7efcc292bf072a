"""Outbound connections: which addresses may be called, and requests with limits on time and size.

Addresses are checked with urllib3's parser, which also makes the request, so the two cannot read an
address differently.
"""

import re
import socket
import time
from collections.abc import Mapping
from ipaddress import ip_address

import urllib3
from urllib3.util import Url, parse_url

MAX_CONNECTIONS = 64

_POOL = urllib3.PoolManager(maxsize=MAX_CONNECTIONS, retries=False)
_PORTS = {"http": 80, "https": 443}
# Some servers read these as a step to the parent folder.
_PATH_TRAVERSAL = re.compile(r"%2[ef5]|%5c|\\|\.\.", re.IGNORECASE)
_KEEPALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPALIVE": 30, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 3}


class FetchError(Exception):
    """A request failed. The text names the cause, and holds no address, token or patient data."""


def is_loopback(url: str) -> bool:
    parts = _parsed(url)
    host = (parts and parts.host) or ""
    try:
        return host == "localhost" or ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False


def is_secure_url(url: str) -> bool:
    """Say whether an address is https, or else on loopback."""
    parts = _parsed(url)
    return bool(parts and (parts.scheme == "https" or is_loopback(url)))


def as_base(url: str) -> str | None:
    """Return a server's base address in canonical form, or None if it is not one."""
    parts = _parsed(url)
    return _without_query(parts) if parts and not (parts.query or parts.fragment) else None


def as_origin(url: str) -> str | None:
    """Return an origin as a browser spells it, or None if it is not one."""
    parts = _parsed(url)
    return as_base(url) if parts and parts.path in (None, "/") and "*" not in url else None


def is_within(url: str, base: str) -> bool:
    """Say whether an address lies under a base address, with no path traversal."""
    parts = _parsed(url)
    if parts is None or _PATH_TRAVERSAL.search(_without_query(parts).removeprefix(base)):
        return False
    return f"{_without_query(parts)}/".startswith(f"{base}/")


def enable_keepalive(sock: socket.socket) -> None:
    """Find a vanished peer within a minute, and stop firewalls from closing a quiet connection."""
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _KEEPALIVE.items():
        if hasattr(socket, name):  # Linux and macOS name the idle time differently.
            sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


def get(url: str, headers: Mapping[str, str], deadline: float, max_bytes: int) -> bytes:
    """Return the body of a 200 response. `deadline` is a value of `time.monotonic()`."""
    status, body = request("GET", url, headers, deadline, max_bytes)
    if status != 200:
        raise FetchError(f"the server answered {status}")
    return body


def request(
    method: str,
    url: str,
    headers: Mapping[str, str],
    deadline: float,
    max_bytes: int,
    body: bytes | None = None,
) -> tuple[int, bytes]:
    """Return a response's status and body. No redirect is followed."""
    try:
        response = _POOL.request(
            method,
            url,
            body=body,
            headers={"Accept-Encoding": "gzip", **headers},
            redirect=False,
            preload_content=False,
            timeout=urllib3.Timeout(total=_left_s(deadline)),
        )
        try:
            return response.status, _body(response, deadline, max_bytes)
        except Exception:
            response.close()
            raise
        finally:
            response.release_conn()
    except urllib3.exceptions.HTTPError as error:
        raise FetchError(f"the request failed ({type(error).__name__})") from None


def _parsed(url: str) -> Url | None:
    try:
        parts = parse_url(url)
    except ValueError:
        return None
    return parts if parts.scheme in _PORTS and parts.host and parts.auth is None else None


def _without_query(parts: Url) -> str:
    port = "" if parts.port in (None, _PORTS[parts.scheme or ""]) else f":{parts.port}"
    return f"{parts.scheme}://{parts.host}{port}{(parts.path or '').rstrip('/')}"


def _body(response: urllib3.BaseHTTPResponse, deadline: float, max_bytes: int) -> bytes:
    body = bytearray()
    while chunk := response.read1(1 << 16):
        body += chunk
        _left_s(deadline)
        if len(body) > max_bytes:
            raise FetchError("the answer is too large")
    return bytes(body)


def _left_s(deadline: float) -> float:
    if (left_s := deadline - time.monotonic()) <= 0:
        raise FetchError("the server did not answer in time")
    return left_s
