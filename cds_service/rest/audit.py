"""The routes under `/audit`, for results as issued, cards, reports, exports and reviews."""

import threading
from contextlib import ExitStack
from uuid import UUID

import msgspec
from flask import Blueprint, Response, request
from msgspec import Raw

from cds_service.audit import exports, period_report, reviews, unit_report
from cds_service.audit.exports import card_json
from cds_service.domain.errors import RequestError, UnavailableError, UnusableError
from cds_service.domain.scopes import Scope
from cds_service.fhir import wire
from cds_service.fhir.resources import MEDIA_TYPE
from cds_service.http.auth import requires
from cds_service.http.documentation import Operation, documented
from cds_service.http.middleware import json_body
from cds_service.rest import parameters
from cds_service.rest.parameters import EXPORT_PARAMETERS, parse_export_search
from cds_service.rest.search import (
    audited_query,
    page_links,
    search_query,
)
from cds_service.usecases import records
from cds_service.usecases.callers import RequestContext

MAX_EXPORTS = 4

# An export holds a thread and a connection for as long as its client takes, and alarms need both.
_EXPORT_SLOTS = threading.Semaphore(MAX_EXPORTS)

_EXPORT_OPERATIONS = [
    Operation(
        f"Stream all the {what} that match.",
        {200: media_type},
        search=search,
        path_values={"what": what, "form": form},
    )
    for what, search in EXPORT_PARAMETERS.items()
    for form, media_type in exports.FORMATS.items()
]

blueprint = Blueprint("audit", __name__, url_prefix="/audit")


class _Review(wire.Element):
    truth: str | bool | None = None
    confirm: bool = False
    add: tuple[str, ...] = ()
    remove: tuple[str, ...] = ()
    measurements: dict[str, float | None] = msgspec.field(default_factory=dict)
    comment: str | None = None
    reader: str | None = None
    version: int | None = None


@blueprint.get("/assessments/<uuid:assessment_id>")
@documented(
    Operation(
        "Read a result as it was issued, even if it is withdrawn or superseded.",
        {200: "RiskAssessment"},
    )
)
@requires(Scope.AUDIT)
def as_issued(ctx: RequestContext, assessment_id: UUID) -> Response:
    return Response(records.read_as_issued(ctx, str(assessment_id)), mimetype=MEDIA_TYPE)


@blueprint.get("/cards")
@documented(
    Operation(
        "Search cards and feedback.", {200: "CardPage"}, search=parameters.CARD | parameters.PAGING
    )
)
@requires(Scope.AUDIT)
def search_cards(ctx: RequestContext) -> Response:
    query = search_query(parameters.CARD)
    criteria = parameters.cards(query, ctx.site)
    page = records.search_cards(ctx, criteria, query.paging(), audited_query())
    cards = [msgspec.Raw(card_json(card)) for card in page.items]
    return _json_response(
        {"cards": cards, "total": page.total, "next": page_links(page.next).get("next")}
    )


@blueprint.get("/report")
@documented(Operation("Report.", {200: "Report"}, search=parameters.REPORT))
@requires(Scope.AUDIT)
def report(ctx: RequestContext) -> Response:
    query = search_query(parameters.REPORT, paged=False)
    return _json_response(
        period_report.report(ctx, parameters.period(query), parameters.models(query))
    )


@blueprint.get("/unit-report")
@documented(
    Operation(
        "Report on a unit's alarms, and how many suppression would have held back.",
        {200: "UnitReport"},
        search=parameters.UNIT_REPORT,
    )
)
@requires(Scope.AUDIT)
def report_on_unit(ctx: RequestContext) -> Response:
    query, app = search_query(parameters.UNIT_REPORT, paged=False), ctx.app
    if not (unit := query.one("unit")):
        raise RequestError("must name a hospital unit", "unit")
    zone = app.settings.time_zone_of(ctx.site)
    days = unit_report.Days.read(query.one("from"), query.one("to"), zone)
    return _json_response(
        unit_report.report_on(app.database, app.settings, ctx.site, ctx.agent, unit, days)
    )


@blueprint.get("/export/<any(assessments, events, cards):what>.<any(ndjson, csv):form>")
@documented(*_EXPORT_OPERATIONS)
@requires(Scope.AUDIT)
def export(ctx: RequestContext, what: str, form: str) -> Response:
    pairs = list(request.args.items(multi=True))
    headers = {"Content-Disposition": f"attachment; filename={what}.{form}"}
    if not _EXPORT_SLOTS.acquire(blocking=False):
        raise UnavailableError(f"{MAX_EXPORTS} exports are running already")
    with ExitStack() as slot:
        slot.callback(_EXPORT_SLOTS.release)
        database = ctx.app.database
        criteria, search = parse_export_search(database, ctx.site, what, pairs)
        stream = exports.export(database, ctx.site, ctx.agent, what, form, criteria, search)
        response = Response(stream, headers=headers, mimetype=exports.FORMATS[form])
        # The slot passes to the response, which releases it when the stream ends.
        response.call_on_close(slot.pop_all().close)
    return response


@blueprint.post("/reviews/<uuid:assessment_id>")
@documented(
    Operation(
        "Correct or sign an ECG's reading, or say whether an alarm was true.",
        {200: "Review"},
        body="ReviewRequest",
    )
)
@requires(Scope.REVIEW)
def review(ctx: RequestContext, assessment_id: UUID) -> Response:
    sent = wire.checked(json_body())
    body = wire.decode(sent, _Review, "request")
    given = msgspec.structs.asdict(body)
    # A misspelt field would otherwise sign the reading without the edit that was meant.
    if body.confirm and (unknown := wire.decode(sent, dict[str, Raw], "request").keys() - given):
        raise UnusableError(f"is none of {', '.join(given)}", min(unknown)[:40])
    given["truth"] = None if body.truth is None else str(body.truth).lower()
    asked = reviews.ReviewRequest(**given)
    stored, report = reviews.record(ctx, str(assessment_id), asked)
    answer = msgspec.to_builtins(stored)
    if report:
        answer["report"] = {
            "reference": f"DiagnosticReport/{report.id}",
            "status": report.status,
            "version": report.version,
            "assessment_id": report.assessment.id,
            "statements": [each.code for each in report.finding.statements],
        }
    return _json_response(answer)


def _json_response(body: object) -> Response:
    return Response(msgspec.json.encode(body), mimetype="application/json")
