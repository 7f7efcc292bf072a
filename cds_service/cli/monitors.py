"""`monitor` listens for HL7 messages and `dicom` for DICOM ECGs. `replay` simulates a monitor."""

import ipaddress
import math
import socket
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from cds_service.cli.common import authority_option, files_argument, report_each, site_option
from cds_service.cli.service import prepared_settings
from inference.alarms.alarm import ALARMS

if TYPE_CHECKING:
    import ssl

    from cds_service.listening import ListenerConfig

_ACK_TIMEOUT_S = 30
_FAST_SPEEDUP = 50  # `--fast` allows for sending this many times faster than real time
_FILE = click.Path(exists=True, dir_okay=False)

_MLLP_PORT, _DICOM_PORT = 2575, 11112

_Command = Callable[..., None]


def _address_options(port: int) -> Callable[[_Command], _Command]:
    options = (
        click.option("--host", default="127.0.0.1", show_default=True),
        click.option("--port", type=click.IntRange(0, 65535), default=port, show_default=True),
        click.option("--tls-cert", type=_FILE, help="This side's certificate, in PEM."),
        click.option(
            "--tls-key", type=_FILE, help="Its key, unless the certificate's file has it."
        ),
        click.option(
            "--tls-ca", type=_FILE, help="The authority of the other side's certificates."
        ),
    )

    def add_to(command: _Command) -> _Command:
        for option in reversed(options):
            command = option(command)
        return command

    return add_to


_allow_option = click.option(
    "--allow",
    "allowed",
    type=ipaddress.ip_network,
    multiple=True,
    metavar="ADDRESS[/BITS]",
    help="Take only these senders. Repeat for several.",
)


def _checked_config(
    host: str, port: int, allowed: tuple[ipaddress.IPv4Network, ...], **tls: str | None
) -> "ListenerConfig":
    from cds_service.listening import ListenerConfig

    config = ListenerConfig(host, port, allowed, _tls_context(is_server=True, **tls))
    config.check()
    return config


@click.command()
@_address_options(_MLLP_PORT)
@_allow_option
@authority_option
@site_option
def monitor(authority: str | None, site: str, **address: Any) -> None:
    """Listen for HL7 v2 over MLLP: bedside monitors' alarms and waveforms, and ECG results."""
    from cds_service.monitors.listener import listen
    from cds_service.usecases.context import AppContext

    config, settings = _checked_config(**address), prepared_settings()
    default_system = settings.authority_of(site) if authority is None else authority
    listen(AppContext(settings), site, config, default_system)


@click.command()
@_address_options(_DICOM_PORT)
@_allow_option
@authority_option
@site_option
def dicom(authority: str | None, site: str, **address: Any) -> None:
    """Receive ECGs from carts and archives, as a DICOM storage provider (C-STORE)."""
    from cds_service.dicom import receive
    from cds_service.usecases.context import AppContext

    config = _checked_config(**address)
    receive(AppContext(prepared_settings()), site, config, authority)


@click.command()
@files_argument
@click.option("--alarm", type=click.Choice(list(ALARMS)), help="Sound this alarm in each record.")
@click.option(
    "--at",
    "alarm_s",
    type=click.FloatRange(0, 1e7),
    default=1e7,
    metavar="SECONDS",
    help="When to sound it, and stop.  [default: the end]",
)
@click.option("--unit", default="rehearsal", show_default=True)
@click.option("--fast", is_flag=True, help="Send at once, with times that end in the present.")
@_address_options(_MLLP_PORT)
def replay(
    files: tuple[str, ...],
    alarm: str | None,
    alarm_s: float,
    unit: str,
    fast: bool,
    host: str,
    port: int,
    **tls: str | None,
) -> None:
    """Play ECG files to `monitor`, each as a made-up patient in a made-up bed.

    With --alarm, it waits for each verdict and prints it.
    """
    from cds_service.domain import now
    from cds_service.domain.errors import UnavailableError
    from cds_service.domain.verdicts import REHEARSAL
    from cds_service.hl7v2 import escape
    from cds_service.monitors.gateway_simulator import GatewaySimulator
    from inference.inputs import open_signal_file
    from inference.signal.recording import RecordingError

    if math.isnan(alarm_s):
        raise click.BadParameter("must be a number", param_hint="--at")
    context = _tls_context(is_server=False, **tls)

    def play(file: str, progress: Callable[[float], None]) -> list[str]:
        if (source := open_signal_file(Path(file), with_pulses=True)) is None:
            raise RecordingError("is FHIR JSON, and only an ECG file can be replayed")
        name, until_s = f"rehearsal-{uuid.uuid4().hex[:8]}", min(alarm_s, source.duration_s)
        gateway = GatewaySimulator(f"{escape(unit)}^^{name}", f"{name}^^^{REHEARSAL}")
        patient = f"{REHEARSAL}|{name}"
        with _mllp_sender(host, port, context) as send:
            # Even a fast replay leaves time to send the record, or its alarm would come late.
            takes_s = min(1 + until_s / _FAST_SPEEDUP, until_s) if fast else until_s
            start = now() + timedelta(seconds=takes_s - until_s)
            for end_s, message in gateway.stream(source, start, until_s):
                time.sleep(max(end_s - (now() - start).total_seconds(), 0))
                send(message)
                progress(end_s / until_s)
            if not alarm:
                return [f"{file}: sent {until_s:g} s, for patient {patient}"]
            # The listener puts a rehearsal's verdict in the application acknowledgement.
            asking = replace(gateway, acknowledgements="NE|AL")
            verdict, *reasons = send(asking.alarm(alarm, start + timedelta(seconds=until_s), name))
        sent = f"sent {until_s:g} s and the {alarm} alarm {name}, for patient {patient}"
        if not verdict:
            raise UnavailableError(f"{sent}, but no verdict came")
        return ["\n  ".join([f"{file}: {sent}", f"Verdict: {verdict}", *reasons])]

    report_each(files, play, as_json=False)


@contextmanager
def _mllp_sender(
    host: str, port: int, context: "ssl.SSLContext | None"
) -> Iterator[Callable[[str], list[str]]]:
    """Connect to a listener, and yield a function that sends a message.

    That checks the acknowledgement, and returns the lines of its note.
    """
    from cds_service.hl7v2 import exchange
    from cds_service.monitors.messages import MessageError, parse

    def send(message: str) -> list[str]:
        answer = parse(exchange(connection, message.encode())).segments
        msa = next((segment for segment in answer if segment.name == "MSA"), None)
        if not (msa and msa.text(1) in ("AA", "CA")):
            raise click.ClickException(f"Refused: {msa.text(3) if msa else 'no reason given'}")
        return [msa.text(3), *(segment.text(8) for segment in answer if segment.name == "ERR")]

    try:
        plain = socket.create_connection((host, port), _ACK_TIMEOUT_S)
        with context.wrap_socket(plain, server_hostname=host) if context else plain as connection:
            yield send
    except (OSError, MessageError) as error:
        raise click.ClickException(f"No answer from {host} port {port}: {error}") from None


def _tls_context(
    *, is_server: bool, tls_cert: str | None, tls_key: str | None, tls_ca: str | None
) -> "ssl.SSLContext | None":
    """Set up mutual TLS: each side shows a certificate, and trusts only the given authority."""
    import ssl

    if not (tls_cert or tls_key or tls_ca):
        return None
    if not (tls_cert and tls_ca):
        raise click.UsageError("TLS needs both --tls-cert and --tls-ca.")
    try:
        purpose = ssl.Purpose.CLIENT_AUTH if is_server else ssl.Purpose.SERVER_AUTH
        context = ssl.create_default_context(purpose, cafile=tls_ca)
        context.load_cert_chain(tls_cert, tls_key)
    except ssl.SSLError as error:
        raise click.UsageError(f"The TLS files are not PEM, or do not match: {error}") from None
    context.verify_mode = ssl.CERT_REQUIRED
    return context
