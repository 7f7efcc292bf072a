"""`destinations`: the commands with which an operator has reports and verdicts delivered."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, get_args

import click

from cds_service.cli.administration import secure_url
from cds_service.cli.common import (
    FILE,
    name_argument,
    open_database,
    operator,
    print_table,
    site_option,
)
from cds_service.domain.destinations import (
    DEFAULT_SCOPE,
    AlarmManager,
    Algorithm,
    Charset,
    Ehr,
    FhirServer,
    Hl7Receiver,
)


@click.group()
def destinations() -> None:
    """Manage the EHRs that get reports, and the alarm managers that get verdicts."""


def _read_systems(
    _context: click.Context, _parameter: click.Parameter, typed: tuple[str, ...]
) -> tuple[str, ...]:
    from cds_service.domain.patients import read_authority

    if any(text.startswith("urn:ecg-cds:") for text in typed):
        raise click.BadParameter("must be the EHR's own. Give the numbers an assigning authority")
    try:
        return tuple(dict.fromkeys(map(read_authority, typed)))
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def _ehr_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the arguments and options that both kinds of EHR have."""
    for decorate in (
        click.option("--pdf/--no-pdf", "takes_pdf", default=True, help="Attach the PDF."),
        click.option(
            "--preliminary", "takes_preliminary", is_flag=True, help="Send unsigned reports too."
        ),
        click.option(
            "--patient-system",
            "patient_systems",
            required=True,
            multiple=True,
            callback=_read_systems,
            metavar="SYSTEM|fhir-id",
            help="The identifier system of the EHR's record numbers, or fhir-id if the site's FHIR"
            " ids are this EHR's. A FHIR server may have several.",
        ),
        site_option,
        click.argument("url"),
        name_argument,
    ):
        command = decorate(command)
    return command


@destinations.command("set-fhir")
@_ehr_options
@click.option("--client-id", required=True, help="The id that the EHR gave this service.")
@click.option("--token-url", required=True, metavar="URL", help="The EHR's token endpoint.")
@click.option("--scope", default=DEFAULT_SCOPE, show_default=True)
@click.option(
    "--algorithm", type=click.Choice(get_args(Algorithm)), default="RS384", show_default=True
)
def set_fhir(name: str, url: str, site: str, token_url: str, **options: Any) -> None:
    """Add a FHIR server by its base URL, or replace all its settings."""
    from cds_service.outbound import as_base

    base = secure_url(as_base(url), "URL", "ehr.example/fhir/R4")
    token_url = secure_url(token_url, "--token-url", "ehr.example/oauth2/token")
    _set(site, name, base, FhirServer(token_url=token_url, **options))


def _mllp_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options that every receiver of HL7 v2 has."""
    charsets = click.Choice(get_args(Charset))
    options = (
        click.option("--sending-facility", help="MSH-4.  [default: the site]"),
        click.option("--receiving-application", default="", help="MSH-5."),
        click.option("--receiving-facility", default="", help="MSH-6."),
        click.option("--charset", type=charsets, default="utf-8", show_default=True),
        click.option("--tls-ca", type=FILE, help="Trust this authority, in place of the system's."),
        click.option("--tls-cert", type=FILE, help="Show this client certificate."),
        click.option("--tls-key", type=FILE, help="Its key, unless that is in the same file."),
        click.option("--unencrypted", is_flag=True, help="Allow mllp:// off loopback."),
    )
    for option in reversed(options):
        command = option(command)
    return command


@destinations.command("set-hl7")
@_ehr_options
@click.option("--authority", help="PID-3.4, as the EHR spells it.  [default: the patient system]")
@_mllp_options
def set_hl7(**options: Any) -> None:
    """Add an HL7 v2 receiver of reports, or replace all its settings.

    URL is mllps://HOST:PORT for TLS, or else mllp://HOST:PORT.
    """
    if options["patient_systems"][1:]:
        raise click.UsageError("Give one --patient-system, since a receiver may ignore PID-3.4.")
    _set_mllp(Hl7Receiver, **options)


@destinations.command("set-alarm-manager")
@name_argument
@click.argument("url")
@site_option
@_mllp_options
def set_alarm_manager(**options: Any) -> None:
    """Add a receiver of verdicts as IHE PCD-04 (ORU^R40), or replace all its settings.

    URL is mllps://HOST:PORT for TLS, or else mllp://HOST:PORT.
    """
    _set_mllp(AlarmManager, **options)


def _set_mllp(
    kind: type[Hl7Receiver], name: str, url: str, site: str, unencrypted: bool, **options: Any
) -> None:
    from cds_service.outbound import is_loopback
    from cds_service.webhooks import mllp

    scheme, address = _mllp_address(url)
    files = {key: str(path.absolute()) for key, path in options.items() if isinstance(path, Path)}
    options.update(files, sending_facility=options["sending_facility"] or site)
    receiver = kind(**options)
    if scheme == mllp.PLAIN and files:
        raise click.UsageError("The --tls options need an mllps:// address.")
    if scheme == mllp.PLAIN and not (unencrypted or is_loopback(f"http://{address}")):
        raise click.UsageError(
            "mllp:// sends patient data unencrypted. Use mllps://, or add --unencrypted if the"
            " network is protected."
        )
    if receiver.tls_key and not receiver.tls_cert:
        raise click.UsageError("--tls-key needs --tls-cert.")
    try:
        mllp.tls_context(receiver)
    except OSError as error:
        raise click.UsageError(f"The TLS files are not PEM, or do not match: {error}") from None
    _set(site, name, f"{scheme}://{address}", receiver)


def _mllp_address(url: str) -> tuple[str, str]:
    from urllib3.util import parse_url

    from cds_service.webhooks import mllp

    try:
        parts = parse_url(url)
    except ValueError:
        parts = parse_url("")
    is_bare = not (parts.auth or parts.query or parts.fragment) and parts.path in (None, "/")
    if not (parts.scheme in (mllp.PLAIN, mllp.TLS) and parts.host and parts.port and is_bare):
        raise click.BadParameter("must be like mllps://ehr.example:2575", param_hint="URL")
    return str(parts.scheme), f"{parts.host}:{parts.port}"


def _set(site: str, name: str, url: str, ehr: Ehr) -> None:
    from cds_service.usecases import destinations

    with open_database() as database:
        destinations.set_destination(database, operator(), site, name, url, ehr)
    what = "verdicts" if isinstance(ehr, AlarmManager) else f"{_which_reports(ehr)} reports"
    click.echo(f"Set {name}. It gets {what} from now on.")


def _which_reports(ehr: Ehr) -> str:
    return "preliminary and signed" if ehr.takes_preliminary else "signed"


@destinations.command("jwks")
@click.option("--renew", is_flag=True, help="Replace the keys, for every site.")
def print_jwks(renew: bool) -> None:
    """Print the public keys to register with a FHIR server. The first call makes them."""
    from cds_service.usecases import destinations

    with open_database() as database:
        destinations.make_keys(database, operator(), renew=renew)
        click.echo(json.dumps(destinations.public_keys(database), indent=2))


@destinations.command("test")
@name_argument
@site_option
def check(name: str, site: str) -> None:
    """Connect, and on a FHIR server sign in and search. Exit 0 only if that works."""
    from cds_service.usecases import destinations

    with open_database() as database:
        destinations.check(database, site, name)
    click.echo(f"{name} can be reached.")


@destinations.command("remove")
@name_argument
@site_option
def remove(name: str, site: str) -> None:
    """Stop sending to a destination, corrections and retractions included."""
    from cds_service.usecases import destinations

    with open_database() as database:
        left = destinations.remove(database, operator(), site, name)
    click.echo(
        f"Removed {name}." + (f" Messages that it has not accepted: {left}." if left else "")
    )


@destinations.command("list")
def list_destinations() -> None:
    """Show each destination, and how many messages it has not accepted."""
    from cds_service.usecases import destinations

    with open_database() as database:
        rows = [
            (
                each.name,
                each.site,
                each.url,
                " ".join(system or "fhir-id" for system in each.ehr.patient_systems),
                _which_reports(each.ehr) if each.takes_reports else "alarm verdicts",
                *(str(cell or "") for cell in (backlog.pending, backlog.failed, backlog.fault)),
            )
            for each, backlog in destinations.backlogs(database)
            if each.ehr
        ]
    headings = "Name", "Site", "Address", "Patients", "Reports", "Waiting", "Given up", "Fault"
    print_table(headings, rows)


@destinations.command("undelivered")
@name_argument
@site_option
def list_undelivered(name: str, site: str) -> None:
    """Show each report or verdict that a destination has not accepted, and why."""
    from cds_service.usecases import destinations

    with open_database() as database:
        waiting = destinations.undelivered(database, site, name)
    for each in waiting:
        state = "waiting" if each.state == "pending" else "given up"
        since = f"{each.created_at:%Y-%m-%d %H:%M} UTC"
        click.echo(f"{each.ecg_id}  {since}  {state:8}  {each.outcome or 'not yet tried'}")


@destinations.command("retry")
@name_argument
@click.argument("ids", metavar="[REPORT]...", nargs=-1)
@site_option
def retry(name: str, ids: tuple[str, ...], site: str) -> None:
    """Send these undelivered reports now, or else all of them."""
    from cds_service.usecases import destinations

    with open_database() as database:
        count = destinations.retry(database, operator(), site, name, ids)
    click.echo(f"Reports queued again: {count}.")


@destinations.command("dismiss")
@name_argument
@click.argument("ids", metavar="REPORT...", nargs=-1, required=True)
@site_option
def dismiss(name: str, ids: tuple[str, ...], site: str) -> None:
    """Stop trying to deliver these reports, such as ones that were filed by hand."""
    from cds_service.usecases import destinations

    with open_database() as database:
        count = destinations.dismiss(database, operator(), site, name, ids)
    click.echo(f"Reports dismissed: {count}.")
