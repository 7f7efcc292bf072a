"""Three pages of the console: the live board, the report on a period, and the model cards."""

from collections.abc import Sequence
from datetime import date, timedelta
from pathlib import Path

from flask import Blueprint, Response, request
from markupsafe import Markup

from cds_service.audit import period_report
from cds_service.domain import now
from cds_service.domain.errors import NotFoundError, RequestError
from cds_service.domain.scopes import Scope
from cds_service.drawing import charts, paper
from cds_service.http.auth import requires
from cds_service.http.middleware import slot
from cds_service.store import audit
from cds_service.store.ecgs import StoredEcg
from cds_service.usecases import pages, records
from cds_service.usecases.callers import RequestContext
from cds_service.usecases.waveforms import in_observation
from cds_service.web.rendering import (
    day_filter,
    drawing_slot,
    look_up,
    page,
    refuse_unknown_filters,
    refused_filter,
    text_filter,
    whole_days,
)
from inference import models
from inference.alarms.alarm import Reason
from inference.site_models import model_origins

ALARMS_WITH_TRACE = 3

board_blueprint = Blueprint("board", __name__, url_prefix="/console")


@board_blueprint.get("/board", endpoint="show")
@requires(Scope.READ)
def show_board(ctx: RequestContext) -> Response:
    """Render the board, or answer 204 to a poll that already has this version of it."""
    board = pages.view_board(ctx, request.args.get("seen"))
    if board is None:
        return Response(status=204)
    look_up(board.patients)
    traced = list(zip(board.observations, board.reasons, strict=True))[:ALARMS_WITH_TRACE]
    with drawing_slot():
        traces = [_trace(ctx, stored, reasons) for stored, reasons in traced]
    alarms = [stored.ecg.alarm for stored in board.observations]
    return page("board.html", board=board, alarms=alarms, traces=traces, now=now())


def _trace(ctx: RequestContext, stored: StoredEcg, reasons: Sequence[Reason]) -> Markup | None:
    """Draw the last sheet before an alarm, with any earlier ones that its main reason needs."""
    history = None if stored.purged else in_observation(ctx.app.database, stored)
    if history is None or not (history.channels or history.pulses):
        return None
    marked = [reason.stretch for reason in reasons if reason.stretch]
    # Of a long stretch, its last seconds are enough.
    from_s = max(marked[0].start_s, marked[0].end_s - paper.SHEET_S / 2) if marked else 0.0
    return Markup().join(paper.until_alarm(history, marked, 1 + int(-from_s // paper.SHEET_S)))


DEFAULT_PERIOD_DAYS = 30
DEFAULT_MODEL_CARD = "rhythm"

report_blueprint = Blueprint("report", __name__, url_prefix="/console")
models_blueprint = Blueprint("model_cards", __name__, url_prefix="/console")


@report_blueprint.get("/report", endpoint="show")
@requires(Scope.AUDIT)
def show_report(ctx: RequestContext) -> Response:
    refuse_unknown_filters("from", "to")
    try:
        first = day_filter("from")
        last = day_filter("to") or max(first or date.min, now().date())
        first = first or last - timedelta(DEFAULT_PERIOD_DAYS - 1)
        period = whole_days(first, last)
    except RequestError as error:
        typed = {"first": request.args.get("from", ""), "last": request.args.get("to", "")}
        return page("report.html", 400, fault=refused_filter(error), **typed)
    with slot("slow_slots", "The service is busy. Try again in a moment"):
        report = period_report.report(ctx, period)
    ecgs = {
        "other": {day.day: day.ecgs - day.unreadable for day in report.days},
        "unreadable": {day.day: day.unreadable for day in report.days},
    }
    alarms = {"other": {day.day: day.alarms for day in report.days}}
    return page(
        "report.html",
        report=report,
        first=first,
        last=last,
        ecgs=charts.volumes("ECGs", ecgs, first, last),
        alarms=charts.volumes("Alarms", alarms, first, last),
        charts=charts,
    )


@models_blueprint.get("/models", endpoint="show")
@requires(Scope.READ)
def show_model_card(ctx: RequestContext) -> Response:
    from markdown_it import MarkdownIt

    cards = {path.stem: path for path in sorted(Path(models.__file__).parent.glob("*.md"))}
    name = text_filter("name") or DEFAULT_MODEL_CARD
    if name not in cards:
        raise NotFoundError(f"The models are {', '.join(cards)}")
    records.audit_access(ctx, audit.Action.VIEW, f"ModelCard/{name}", None)
    markdown = MarkdownIt("js-default").disable(["image", "link"])  # This preset escapes HTML.
    return page(
        "models.html",
        names=list(cards),
        name=name,
        card=Markup(markdown.render(cards[name].read_text("utf-8"))),
        own=model_origins(ctx.active.models.files),
        active=ctx.active,
        has_own_network=ctx.active.network.digest != ctx.app.registry.packaged.network.digest,
    )
