"""`keys`, `ehrs` and `webhooks`: the commands with which an operator sets up a site."""

from pathlib import Path
from typing import Any

import click

from cds_service.cli.common import (
    name_argument,
    open_database,
    operator,
    print_table,
    site_option,
)
from cds_service.domain.errors import UnusableError
from cds_service.domain.scopes import Scope
from cds_service.webhooks import SUBSCRIBABLE


@click.group()
def keys() -> None:
    """Manage API keys."""


@keys.command("add")
@name_argument
@site_option
@click.option(
    "--scope",
    "scopes",
    type=click.Choice([scope.value for scope in Scope]),
    multiple=True,
    help="What the key may do. Repeat for several.  [default: everything]",
)
def add_key(name: str, site: str, scopes: tuple[str, ...]) -> None:
    """Print a new key. It is stored hashed, so it cannot be shown again."""
    from cds_service.usecases import administration

    with open_database() as database:
        click.echo(administration.add_key(database, operator(), site, name, scopes or None))


@keys.command("revoke")
@name_argument
@site_option
def revoke_key(name: str, site: str) -> None:
    """Stop a key from working, at once."""
    from cds_service.usecases import administration

    with open_database() as database:
        administration.revoke_key(database, operator(), site, name)
    click.echo(f"Revoked {name}.")


@keys.command("renew-signing")
def renew_signing_key() -> None:
    """Replace the signing key. Every card's link and console session ends, at every site."""
    from cds_service.usecases import administration

    with open_database() as database:
        administration.renew_signing_key(database, operator())
    click.echo("Renewed the signing key.")


@keys.command("list")
def list_keys() -> None:
    """Show every key's name, site and scopes."""
    from cds_service.usecases import administration

    with open_database() as database:
        rows = [
            (
                key.name,
                key.site,
                ", ".join(key.scopes or ["all"]),
                f"{key.created_at:%Y-%m-%d}",
                f"{key.revoked_at:%Y-%m-%d}" if key.revoked_at else "",
            )
            for key in administration.list_keys(database)
        ]
    print_table(("Name", "Site", "Scopes", "Added", "Revoked"), rows)


@click.group()
def ehrs() -> None:
    """Manage the EHRs that fire hooks."""


@ehrs.command("set")
@name_argument
@site_option
@click.option("--issuer", help="The `iss` of its tokens.")
@click.option("--tenant", help="The `tenant` of its tokens, if they have one.")
@click.option("--jwks", metavar="URL|FILE", help="Its public keys, as a JWK Set.")
@click.option("--fhir-server", "servers", multiple=True, metavar="URL", help="May be repeated.")
@click.option(
    "--origin", "origins", multiple=True, metavar="URL", help="For CORS. May be repeated."
)
def set_ehr(
    name: str,
    site: str,
    issuer: str | None,
    tenant: str | None,
    jwks: str | None,
    servers: tuple[str, ...],
    origins: tuple[str, ...],
) -> None:
    """Add an EHR, or replace all its settings. They apply at once."""
    from cds_service.outbound import as_base, as_origin
    from cds_service.store.credentials import Ehr
    from cds_service.usecases import administration

    if bool(issuer) != bool(jwks) or (tenant and not issuer):
        raise click.UsageError("--issuer and --jwks go together, and --tenant needs both.")
    if not (issuer or servers or origins):
        raise click.UsageError("Give --issuer, --fhir-server or --origin.")
    is_url = bool(jwks and "://" in jwks)
    ehr = Ehr(
        site,
        name,
        issuer or None,
        tenant or None,
        secure_url(jwks, "--jwks", "ehr.example/jwks.json") if is_url else None,
        _read_jwks(Path(jwks)) if jwks and not is_url else (),
        tuple(secure_url(as_base(url), "--fhir-server", "ehr.example/fhir/R4") for url in servers),
        tuple(secure_url(as_origin(url), "--origin", "ehr.example") for url in origins),
    )
    with open_database() as database:
        try:
            administration.set_ehr(database, operator(), ehr)
        except UnusableError as error:
            raise click.UsageError(str(error)) from None
    click.echo(f"Set {name}.")


@ehrs.command("remove")
@name_argument
@site_option
def remove_ehr(name: str, site: str) -> None:
    """Stop trusting an EHR, at once."""
    from cds_service.usecases import administration

    with open_database() as database:
        administration.remove_ehr(database, operator(), site, name)
    click.echo(f"Removed {name}.")


@ehrs.command("list")
def list_ehrs() -> None:
    """Show the settings in force."""
    from cds_service.usecases import administration

    with open_database() as database:
        rows = [
            (ehr.name, ehr.site, setting, value)
            for ehr in administration.list_ehrs(database)
            for setting, values in {
                "issuer": [ehr.issuer],
                "tenant": [ehr.tenant],
                "jwks": [ehr.jwks_url],
                "key": [key["kid"] for key in ehr.keys],
                "fhir-server": ehr.fhir_servers,
                "origin": ehr.origins,
            }.items()
            for value in values
            if value
        ]
    print_table(("Name", "Site", "Setting", "Value"), rows)


def secure_url(url: str | None, option: str, example: str) -> str:
    from cds_service.outbound import is_secure_url

    if not (url and is_secure_url(url)):
        cause = f"must be like https://{example}. Plain http is for loopback only"
        raise click.BadParameter(cause, param_hint=option)
    return url


def _read_jwks(path: Path) -> tuple[dict[str, Any], ...]:
    from cds_service.http.jwt import read_keys

    try:
        return read_keys(path.read_bytes())
    except (OSError, ValueError) as error:
        raise click.BadParameter(str(error), param_hint="--jwks") from None


@click.group()
def webhooks() -> None:
    """Manage the webhooks that are told of urgent findings."""


def _check_webhook_url(_context: click.Context, _parameter: click.Parameter, text: str) -> str:
    from urllib3.util import parse_url

    from cds_service.outbound import is_secure_url

    if not is_secure_url(text):
        raise click.BadParameter("must be https://…, or http://… on loopback, with no password")
    return parse_url(text).url


@webhooks.command("set")
@name_argument
@click.argument("url", callback=_check_webhook_url)
@site_option
@click.option(
    "--event",
    "events",
    type=click.Choice([event.value for event in SUBSCRIBABLE]),
    multiple=True,
    help="What to send. Repeat for several.  [default: both ECG findings]",
)
@click.option("--new-secret", "rotate", is_flag=True, help="Replace the secret, and print it.")
def set_webhook(name: str, url: str, site: str, events: tuple[str, ...], rotate: bool) -> None:
    """Add or change a webhook. A new one's signing secret is printed, once."""
    from cds_service.usecases import administration

    with open_database() as database:
        secret = administration.set_webhook(
            database, operator(), site, name, url, events, rotate_secret=rotate
        )
    click.echo(secret or f"Changed {name}; its secret stays.", err=not secret)


@webhooks.command("remove")
@name_argument
@site_option
def remove_webhook(name: str, site: str) -> None:
    """Stop sending to a webhook, and drop what waits for it."""
    from cds_service.usecases import administration

    with open_database() as database:
        administration.remove_webhook(database, operator(), site, name)
    click.echo(f"Removed {name}.")


@webhooks.command("test")
@name_argument
@site_option
def send_test_event(name: str, site: str) -> None:
    """Send a signed `test` event, which names no patient. Exit 0 only if it is accepted."""
    from cds_service.usecases import administration

    with open_database() as database:
        if error := administration.send_test_event(database, site, name):
            raise click.ClickException(f"{name} did not accept the event: {error}.")
    click.echo(f"{name} accepted the event.")


@webhooks.command("list")
def list_webhooks() -> None:
    """Show each webhook, and what it has not accepted."""
    from cds_service.usecases import administration

    with open_database() as database:
        rows = [
            (
                status.name,
                status.site,
                status.server,
                " ".join(status.events),
                *(str(cell or "") for cell in (status.pending, status.failed, status.last_error)),
            )
            for status in administration.list_webhooks(database)
        ]
    print_table(("Name", "Site", "Server", "Events", "Waiting", "Given up", "Fault"), rows)
