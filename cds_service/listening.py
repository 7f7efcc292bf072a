"""What the HL7 listener and the DICOM receiver share: who may connect, and the open connections."""

import asyncio
import logging
import signal
import socket
import ssl
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from ipaddress import IPv4Network, IPv6Network, ip_address

from cds_service.domain.errors import SetupError
from cds_service.outbound import enable_keepalive

MAX_CONNECTIONS = 900

log = logging.getLogger(__name__)


@dataclass(eq=False, slots=True)
class Connection:
    """An open connection. `is_gateway` is set once it has sent a message of the protocol."""

    writer: asyncio.StreamWriter
    sender: str
    is_gateway: bool = False
    last_frame_at: float = field(default_factory=time.monotonic)


class ConnectionPool:
    """The open connections. At the limit, a new one evicts an old one."""

    def __init__(self) -> None:
        self._open: set[Connection] = set()

    @contextmanager
    def track(self, writer: asyncio.StreamWriter, sender: str) -> Iterator[Connection]:
        """Add a new connection. It is never refused for lack of room, as it may bring an alarm."""
        enable_keepalive(writer.get_extra_info("socket"))
        if len(self._open) >= MAX_CONNECTIONS:
            self._evict_one()
        self._open.add(connection := Connection(writer, sender))
        try:
            yield connection
        finally:
            self._open.discard(connection)

    def close(self) -> None:
        for connection in self._open:
            connection.writer.close()

    def _evict_one(self) -> None:
        """Close the longest idle connection of the sender that has most, sparing gateways."""
        per_sender = Counter(connection.sender for connection in self._open)
        evicted = min(
            self._open,
            key=lambda connection: (
                connection.is_gateway,
                -per_sender[connection.sender],
                connection.last_frame_at,
            ),
        )
        log.warning("Closed an idle connection from %s, to make room", evicted.sender)
        self._open.remove(evicted)
        evicted.writer.transport.abort()


@dataclass(frozen=True, slots=True)
class ListenerConfig:
    """Where to listen, and for whom. With `tls`, a sender must show a certificate."""

    host: str
    port: int
    allowed: Sequence[IPv4Network | IPv6Network] = ()
    tls: ssl.SSLContext | None = None

    def check(self) -> None:
        """Refuse an open listener: there is no login, and a forged waveform could hide an alarm."""
        if any(network.prefixlen == 0 for network in self.allowed):
            raise SetupError("--allow must name the senders, and not every address")
        try:
            addresses = socket.getaddrinfo(self.host, self.port)
        except (OSError, UnicodeError):
            raise SetupError(f"--host: there is no address {self.host!r}") from None
        if not (
            self.allowed or self.tls or all(ip_address(a[4][0]).is_loopback for a in addresses)
        ):
            raise SetupError(
                "Off loopback, the listener needs client certificates (--tls-cert, --tls-key and"
                " --tls-ca) or a list of senders (--allow)"
            )

    def admits(self, address: str) -> bool:
        return not self.allowed or any(ip_address(address) in net for net in self.allowed)


class Listener:
    """Accepts the allowed senders, and passes each connection to `converse`.

    That raises `TimeoutError` when its sender has been silent or stalled for too long.
    """

    def __init__(
        self,
        config: ListenerConfig,
        timeout_s: float,
        converse: Callable[[asyncio.StreamReader, Connection], Awaitable[None]],
    ) -> None:
        self._config, self._timeout_s, self._converse = config, timeout_s, converse
        self.connections = ConnectionPool()

    async def accept_until_stopped(self, purpose: str) -> None:
        """Accept connections until SIGTERM or SIGINT. Those that are open then stay open."""
        config, stopping = self._config, asyncio.Event()
        for number in signal.SIGTERM, signal.SIGINT:
            asyncio.get_running_loop().add_signal_handler(number, stopping.set)
        try:
            server = await asyncio.start_server(
                self._serve,
                config.host,
                config.port,
                ssl=config.tls,
                backlog=MAX_CONNECTIONS,
                ssl_handshake_timeout=self._timeout_s if config.tls else None,
            )
        except OSError as error:
            raise SetupError(f"Cannot listen on port {config.port}: {error.strerror}") from None
        log.info("Listening for %s at %s port %s", purpose, *server.sockets[0].getsockname()[:2])
        await stopping.wait()
        server.close()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, asyncio.CancelledError):
            sender = (writer.get_extra_info("peername") or [None])[0]
            if not (sender and self._config.admits(sender)):
                log.warning("Refused %s: it is not allowed", sender)
                return
            with self.connections.track(writer, sender) as connection:
                try:
                    await self._converse(reader, connection)
                except TimeoutError:
                    log.warning("Closed a silent or stalled connection from %s", sender)
                    writer.transport.abort()
