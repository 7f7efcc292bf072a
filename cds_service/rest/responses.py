"""Builds FHIR responses, and reads the headers that shape them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from http import HTTPStatus

import msgspec
from flask import Response, request
from msgspec import Raw
from werkzeug.exceptions import NotAcceptable

from cds_service.domain.errors import RequestError
from cds_service.fhir.references import with_ehr_base
from cds_service.fhir.resources import MEDIA_TYPE, operation_outcome
from cds_service.http.auth import public_root
from cds_service.usecases.callers import RequestContext


@dataclass(frozen=True, slots=True)
class EntryResponse:
    """The response to one request in a transaction or a batch."""

    status: int
    location: str | None = None
    resource: bytes | None = None
    outcome: bytes | None = None

    @classmethod
    def for_error(cls, error: RequestError) -> "EntryResponse":
        return cls(error.status, outcome=operation_outcome(error.issue, str(error), error.element))


def fhir_response(resource: bytes, status: int = 200) -> Response:
    response = Response(resource, status, mimetype=MEDIA_TYPE)
    if not resource:  # Some clients parse whatever is labelled as JSON.
        del response.headers["Content-Type"]
    return response


def with_ehr_urls(ctx: RequestContext, resource_type: str, resource: bytes) -> bytes:
    """Return a resource whose references to the EHR are absolute, if the EHR's address is set."""
    base_url = ctx.app.settings.ehr_fhir_url_of(ctx.site)
    return with_ehr_base(resource, resource_type, base_url) if base_url else resource


def resource_response(ctx: RequestContext, resource_type: str, resource: bytes) -> Response:
    return fhir_response(with_ehr_urls(ctx, resource_type, resource))


def check_format(formats: Sequence[str] = ()) -> None:
    """Refuse a request for another format than JSON, before anything is stored.

    `_format` outranks `Accept`, which counts only if it asks for XML or Turtle and allows no JSON.
    """
    if formats := formats or request.args.getlist("_format"):
        is_refused = not all("json" in each.lower() for each in formats)
    else:
        accepted = " ".join(name for name, quality in request.accept_mimetypes if quality).lower()
        allows_ours = re.search(r"json|pdf|\*", accepted)
        is_refused = bool(re.search("xml|turtle", accepted)) and not allows_ours
    if is_refused:
        raise NotAcceptable(f"This service answers in JSON alone. Accept {MEDIA_TYPE}")


def url_of(path: str) -> str:
    return f"{public_root()}/fhir/{path}"


def prefers(preference: str) -> bool:
    """Say whether the request's `Prefer` has this preference, such as `respond-async`."""
    listed = request.headers.get("Prefer", "").lower().replace(";", ",").split(",")
    return preference in (text.replace(" ", "").replace('"', "") for text in listed)


def response_bundle(kind: str, results: Sequence[EntryResponse]) -> bytes:
    entries = [_entry(result) for result in results]
    bundle = {"resourceType": "Bundle", "type": f"{kind}-response"}
    return msgspec.json.encode({**bundle, "entry": entries} if entries else bundle)


def _entry(result: EntryResponse) -> dict[str, object]:
    response: dict[str, object] = {"status": f"{result.status} {HTTPStatus(result.status).phrase}"}
    entry: dict[str, object] = {"response": response}
    if result.location:
        response["location"] = result.location
    if result.outcome:
        response["outcome"] = Raw(result.outcome)
    if result.location and result.resource:
        entry |= {"fullUrl": url_of(result.location), "resource": Raw(result.resource)}
    return entry
