"""The routes that read and search, on the `/fhir` blueprint that holds all FHIR routes."""

from collections.abc import Callable
from dataclasses import replace
from uuid import UUID

from flask import Blueprint, Response
from werkzeug.routing import BaseConverter

from cds_service.audit import trail
from cds_service.domain.errors import NotFoundError
from cds_service.domain.scopes import Scope
from cds_service.fhir import resources
from cds_service.fhir.definitions import DEFINITION_TYPES, STATUS, canonical_url
from cds_service.fhir.diagnostic_report import write_diagnostic_report
from cds_service.fhir.risk_assessment import as_served
from cds_service.http.auth import View, public_root, requires
from cds_service.http.documentation import FORM, PDF, Operation, documented
from cds_service.http.middleware import slot
from cds_service.rest import alarms, corrections, ingest, parameters
from cds_service.rest.definitions import published
from cds_service.rest.description import capability_statement
from cds_service.rest.responses import check_format, fhir_response, resource_response, with_ehr_urls
from cds_service.rest.search import (
    audited_query,
    page_links,
    search_query,
    search_url,
)
from cds_service.store.paging import Page
from cds_service.usecases import records, reports
from cds_service.usecases.callers import RequestContext
from cds_service.usecases.report_pdf import pdf_of

MAX_OBSERVATIONS_PER_PAGE = 10  # Each one holds its waveforms.
WAIT_TO_DRAW_S = 10

_ANY_DEFINITION = f"<any({', '.join(DEFINITION_TYPES)}):resource_type>"


class _Name(BaseConverter):
    """A resource's id in a path. FHIR keeps a leading underscore for words such as `_search`."""

    regex, part_isolating = "[^/_][^/]*", True


blueprint = Blueprint("fhir", __name__, url_prefix="/fhir")
blueprint.record_once(lambda state: state.app.url_map.converters.update(name=_Name))
blueprint.before_request(check_format)
blueprint.register_blueprint(ingest.blueprint)
blueprint.register_blueprint(alarms.blueprint)
blueprint.register_blueprint(corrections.blueprint)


def _search_operations(summary: str, search: parameters.Parameters) -> list[Operation]:
    """Describe a search as a GET, and as a POST to `_search`."""
    return [Operation(summary, {200: "Bundle"}, body, ["Prefer"], search) for body in ("", FORM)]


def _search_route(
    resource_type: str, summary: str, search: parameters.Parameters
) -> Callable[[View], View]:
    operations = _search_operations(summary, search | parameters.PAGING)

    def route(view: View) -> View:
        blueprint.get(f"/{resource_type}")(documented(*operations)(view))
        return blueprint.post(f"/{resource_type}/_search")(view)

    return route


@blueprint.get("/metadata")
@documented(Operation("List what is supported.", {200: "CapabilityStatement"}))
def metadata() -> Response:
    return fhir_response(capability_statement(f"{public_root()}/fhir"))


@blueprint.get("/RiskAssessment/<uuid:resource_id>")
@documented(Operation("Read a result.", {200: "RiskAssessment"}))
@requires(Scope.READ)
def read_assessment(ctx: RequestContext, resource_id: UUID) -> Response:
    return resource_response(ctx, "RiskAssessment", records.read_assessment(ctx, str(resource_id)))


@_search_route("RiskAssessment", "Search results.", parameters.RISK_ASSESSMENT)
@requires(Scope.READ)
def search_assessments(ctx: RequestContext) -> Response:
    query = search_query(parameters.RISK_ASSESSMENT)
    criteria = parameters.assessments(query, ctx.site)
    page = records.search_assessments(ctx, criteria, query.paging(), audited_query())
    return _searchset(ctx, page.map(lambda issued: (issued.id, as_served(issued))))


@blueprint.get("/DiagnosticReport/<uuid:resource_id>")
@documented(Operation("Read an ECG's report.", {200: "DiagnosticReport"}))
@requires(Scope.READ)
def read_report(ctx: RequestContext, resource_id: UUID) -> Response:
    report = reports.read_report(ctx, str(resource_id))
    resource = write_diagnostic_report(report, public_root())
    response = resource_response(ctx, "DiagnosticReport", resource)
    response.set_etag(str(report.version), weak=True)
    response.last_modified = report.updated_at
    return response


@blueprint.get("/DiagnosticReport/<uuid:resource_id>/report.pdf")
@documented(Operation("Read an ECG's report as a PDF.", {200: PDF}))
@requires(Scope.READ)
def read_report_pdf(ctx: RequestContext, resource_id: UUID) -> Response:
    busy = "Too many reports are being drawn. Try again in a moment"
    with slot("slow_slots", busy), slot("drawing_slots", busy, WAIT_TO_DRAW_S):
        pdf = pdf_of(ctx.app, reports.read_report(ctx, str(resource_id)))
    disposition = f"inline; filename=ecg-report-{resource_id}.pdf"
    return Response(pdf, mimetype=PDF, headers={"Content-Disposition": disposition})


@_search_route("DiagnosticReport", "Search reports, or poll.", parameters.DIAGNOSTIC_REPORT)
@requires(Scope.READ)
def search_reports(ctx: RequestContext) -> Response:
    query, root = search_query(parameters.DIAGNOSTIC_REPORT), public_root()
    criteria = parameters.reports(query, ctx.site)
    page = reports.search_reports(ctx, criteria, query.paging(), audited_query())
    return _searchset(ctx, page.map(lambda each: (each.id, write_diagnostic_report(each, root))))


@blueprint.get("/Observation/<uuid:resource_id>")
@documented(Operation("Read an ECG.", {200: "Observation"}))
@requires(Scope.READ)
def read_observation(ctx: RequestContext, resource_id: UUID) -> Response:
    return resource_response(ctx, "Observation", records.read_observation(ctx, str(resource_id)))


@_search_route("Observation", "Search a patient's ECGs.", parameters.OBSERVATION)
@requires(Scope.READ)
def search_observations(ctx: RequestContext) -> Response:
    query = search_query(parameters.OBSERVATION)
    criteria, statuses = parameters.observations(query, ctx.site)
    paging = query.paging(MAX_OBSERVATIONS_PER_PAGE)
    page = records.search_observations(ctx, criteria, statuses, paging, audited_query())
    return _searchset(ctx, page)


@blueprint.get("/Provenance/<uuid:resource_id>")
@documented(Operation("Read a result's origin.", {200: "Provenance"}))
@requires(Scope.READ)
def read_provenance(ctx: RequestContext, resource_id: UUID) -> Response:
    return resource_response(ctx, "Provenance", trail.read_provenance(ctx, str(resource_id)))


@_search_route("Provenance", "Search results' origins.", parameters.PROVENANCE)
@requires(Scope.READ)
def search_provenances(ctx: RequestContext) -> Response:
    query = search_query(parameters.PROVENANCE)
    criteria = parameters.provenances(query, ctx.site)
    return _searchset(ctx, trail.search_provenances(ctx, criteria, query.paging(), audited_query()))


@blueprint.get(f"/AuditEvent/<int(max={2**63 - 1}):number>")
@documented(Operation("Read an event.", {200: "AuditEvent"}))
@requires(Scope.AUDIT)
def read_event(ctx: RequestContext, number: int) -> Response:
    return resource_response(ctx, "AuditEvent", trail.read_event(ctx, number))


@_search_route("AuditEvent", "Search the audit trail.", parameters.AUDIT_EVENT)
@requires(Scope.AUDIT)
def search_events(ctx: RequestContext) -> Response:
    query = search_query(parameters.AUDIT_EVENT)
    criteria = parameters.events(query, ctx.site)
    return _searchset(ctx, trail.search_events(ctx, criteria, query.paging(), audited_query()))


@blueprint.get(f"/{_ANY_DEFINITION}/<name:name>")
@documented(
    *(
        Operation(f"Read one of our {name}s.", {200: name}, path_values={"resource_type": name})
        for name in DEFINITION_TYPES
    )
)
@requires(Scope.READ)
def read_definition(_ctx: RequestContext, resource_type: str, name: str) -> Response:
    if name not in published()[resource_type]:
        raise NotFoundError(f"There is no {resource_type} with this id")
    return fhir_response(published()[resource_type][name])


@blueprint.get(f"/{_ANY_DEFINITION}")
@blueprint.post(f"/{_ANY_DEFINITION}/_search")
@documented(
    *(
        replace(operation, path_values={"resource_type": name})
        for name in DEFINITION_TYPES
        for operation in _search_operations(f"Search our {name}s.", parameters.DEFINITION)
    )
)
@requires(Scope.READ)
def search_definitions(ctx: RequestContext, resource_type: str) -> Response:
    """Definitions are few, so one page holds all that match."""
    query, found = search_query(parameters.DEFINITION), []
    wanted = query.values("_id"), query.values("url"), query.values("status")
    for name, resource in published()[resource_type].items():
        facts = name, canonical_url(resource_type, name), STATUS
        if all(some is None or fact in some for some, fact in zip(wanted, facts, strict=True)):
            found.append((name, resource))
    return _searchset(ctx, Page(found if query.paging().count else [], len(found), None))


def _searchset(ctx: RequestContext, page: Page[tuple[str, bytes]]) -> Response:
    url = search_url()
    resource_type = url.rpartition("/")[2]
    matches = [
        (f"{url}/{key}", with_ehr_urls(ctx, resource_type, each)) for key, each in page.items
    ]
    return fhir_response(resources.searchset(matches, page.total, page_links(page.next)))
