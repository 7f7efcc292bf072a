"""The report on a unit's alarms, and the page on which a reviewer judges its random sample."""

from typing import Any
from uuid import UUID

from flask import Blueprint, Response, flash, get_flashed_messages, request

from cds_service.audit import alarm_sample, reviews, unit_report, unit_wording
from cds_service.audit.unit_report import Days
from cds_service.domain.errors import RequestError
from cds_service.domain.scopes import Scope
from cds_service.drawing import charts
from cds_service.http.auth import requires
from cds_service.http.middleware import slot
from cds_service.store.worklist import COUNTED_UP_TO
from cds_service.usecases.callers import RequestContext
from cds_service.web import evidence
from cds_service.web.rendering import (
    drawing_slot,
    href,
    page,
    refuse_unknown_filters,
    refused_filter,
    see_other,
    site_zone,
    text_filter,
)

blueprint = Blueprint("units", __name__, url_prefix="/console")


@blueprint.get("/units")
@requires(Scope.AUDIT)
def show(ctx: RequestContext) -> Response:
    refuse_unknown_filters("unit", "from", "to")
    app = ctx.app
    units = {name: name for name in unit_report.units_of(app.database, ctx.site)}
    try:
        unit, days = text_filter("unit") or next(iter(units), None), requested_days()
    except RequestError as error:
        return page("unit.html", 400, units=units, fault=refused_filter(error))
    if not unit:
        return page("unit.html", units=units)
    with slot("slow_slots", "The service is busy. Try again in a moment"):
        report = unit_report.report_on(app.database, app.settings, ctx.site, ctx.agent, unit, days)
    held = {each.day: each.counts.would_be_held_back for each in report.days}
    rest = {each.day: each.counts.alarms - held[each.day] for each in report.days}
    return page(
        "unit.html",
        units=units | {unit: unit},
        report=report,
        by_day=charts.volumes("Alarms", {"unreadable": rest, "false": held}, days.first, days.last),
        # Modules whose functions the template calls.
        charts=charts,
        wording=unit_wording,
    )


def requested_days() -> Days:
    return Days.read(text_filter("from"), text_filter("to"), site_zone())


# The sample


@blueprint.post("/worklist/alarms")
@requires(Scope.REVIEW)
def start(ctx: RequestContext) -> Response:
    return _to_next(alarm_sample.go_on(ctx, text_filter("unit") or "", requested_days()))


@blueprint.get("/worklist/alarms")
@requires(Scope.READ)
def to_worklist(_ctx: RequestContext) -> Response:
    """Take back a reviewer who had to sign in again as they started."""
    return see_other(_link("worklist.show"))


@blueprint.get("/worklist/alarms/<uuid:ecg_id>")
@requires(Scope.READ)
def read(ctx: RequestContext, ecg_id: UUID) -> Response:
    case = alarm_sample.open_case(ctx, alarm_sample.find(ctx, str(ecg_id)), requested_days())
    with drawing_slot():
        traces = evidence.alarm_traces(ctx, case.view.stored)
    return page(
        "alarm_sample.html",
        case=case,
        view=case.view,
        truths=reviews.truths_for(case.view.issued),
        answered=get_flashed_messages(category_filter=["answered"]),
        link=_link,
        counted_up_to=COUNTED_UP_TO,
        **traces,
    )


@blueprint.post("/worklist/alarms/<uuid:ecg_id>/answer")
@requires(Scope.REVIEW)
def answer(ctx: RequestContext, ecg_id: UUID) -> Response:
    drawn, days = alarm_sample.find(ctx, str(ecg_id)), requested_days()
    alarm_sample.answer(ctx, drawn, evidence.review_in_form())
    flash(drawn.ecg_id, "answered")
    return _to_next(alarm_sample.go_on(ctx, drawn.unit, days, after=drawn))


@blueprint.post("/worklist/alarms/<uuid:ecg_id>/skip")
@requires(Scope.REVIEW)
def skip(ctx: RequestContext, ecg_id: UUID) -> Response:
    drawn = alarm_sample.find(ctx, str(ecg_id))
    return _to_next(alarm_sample.go_on(ctx, drawn.unit, requested_days(), after=drawn))


def _link(endpoint: str, **arguments: Any) -> str:
    days = {name: request.args.get(name) or None for name in ("from", "to")}
    return href(endpoint, **days, **arguments)


def _to_next(ecg_id: str | None) -> Response:
    if ecg_id:
        return see_other(_link("units.read", ecg_id=ecg_id))
    flash("", "end of sample")
    return see_other(_link("worklist.show"))
