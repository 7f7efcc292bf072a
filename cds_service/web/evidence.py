"""The evidence page of an ECG or alarm, and the form for a clinician's review of it."""

from collections.abc import Sequence
from typing import Any
from uuid import UUID

from flask import Blueprint, Response, flash, g, request

from cds_service import narrative
from cds_service.audit import reviews
from cds_service.domain.changes import Changes
from cds_service.domain.scopes import Scope
from cds_service.drawing import charts, paper
from cds_service.http.auth import requires
from cds_service.store.ecgs import StoredEcg
from cds_service.usecases.callers import RequestContext
from cds_service.usecases.pages import AssessmentView, view_assessment, view_previous
from cds_service.usecases.waveforms import SectionReader, in_observation
from cds_service.web import comparing, holter, tracing, words
from cds_service.web.rendering import drawing_slot, href, page, see_other
from inference.alarms.alarm import Reason
from inference.device import disagreements
from inference.signal.recording import RecordingError

blueprint = Blueprint("evidence", __name__)


@blueprint.get("/evidence/<uuid:assessment_id>")
@requires(Scope.READ)
def show(ctx: RequestContext, assessment_id: UUID) -> Response:
    view = view_assessment(ctx, str(assessment_id))
    common: dict[str, Any] = {"view": view, "truths": reviews.truths_for(view.issued)}
    if successor := not view.withdrawal and view.issued.superseded_by:
        token = g.get("link_token")
        via = token and view.issued.id
        common["successor"] = href("evidence.show", assessment_id=successor, token=token, via=via)
    with drawing_slot():
        if view.assessment:
            with tracing.reader_of(ctx, view.stored) as read:
                return page("ecg.html", **common, **_ecg_context(ctx, view, read))
        return page("alarm.html", **common, **alarm_traces(ctx, view.stored, view.reasons))


@blueprint.post("/evidence/<uuid:assessment_id>/review")
@requires(Scope.REVIEW)
def review(ctx: RequestContext, assessment_id: UUID) -> Response:
    _, report = reviews.record(ctx, str(assessment_id), review_in_form())
    flash(str(assessment_id), "reviewed")  # The browser then drops its draft.
    current = report.assessment.id if report else assessment_id
    return see_other(href("evidence.show", assessment_id=current, _anchor="review"))


def review_in_form() -> reviews.ReviewRequest:
    comment = " ".join(request.form.get("comment", "").split()) or None
    return reviews.ReviewRequest(request.form.get("truth", ""), comment=comment)


def alarm_traces(
    ctx: RequestContext, stored: StoredEcg, reasons: Sequence[Reason] = ()
) -> dict[str, Any]:
    """Draw an alarm's waveforms, if it has any, and mark the stretches of these reasons."""
    if stored.purged:
        return {}
    history = in_observation(ctx.app.database, stored)
    names = [channel.name for channel in (*history.channels, *history.pulses)]
    marked = [reason.stretch for reason in reasons if reason.stretch]
    if not names:
        return {}
    return {"channels": names, "sheets": paper.until_alarm(history, marked), "marked": marked}


def _ecg_context(ctx: RequestContext, view: AssessmentView, read: SectionReader) -> dict[str, Any]:
    assert view.assessment
    finding, lead = view.assessment.finding, request.args.get("lead")
    previous = view_previous(ctx, view)
    changes = previous.changes if previous else Changes()
    headline = narrative.headline_with(changes, view.assessment)
    place = holter.Place.requested(ctx, view, finding, headline.code)
    span = place.span
    drawn, paired, damage = None, None, None
    if not view.stored.purged:
        try:
            opened = tracing.open_window(ctx, read, view.inputs.models, finding, span)
            drawn = tracing.trace(opened, finding, lead)
            paired = previous and comparing.paired_traces(ctx, previous, finding, opened)
        except RecordingError:
            damage = "This part of the recording's file is damaged, and cannot be drawn."
    return {
        "assessment": view.assessment,
        "finding": finding,
        "headline": headline,
        "actions_on_changes": [narrative.ACTION_ON_CHANGE[each.kind] for each in changes.warnings],
        "urgency": max(changes.urgency_of(view.assessment), words.urgency(view.assessment)),
        # The probability of AF is shown only beside these headlines. Beside another, a reader would
        # take it for the probability of that finding.
        "is_about_af": headline.topic.endswith("Af") or narrative.is_normal(finding),
        "span": span,
        "drawn": drawn,
        "damage": damage,
        "previous": previous,
        "paired": paired,
        "disagreements": disagreements(finding),
        "place": place,
        "holter_report": place.report(read),
        "link": place.link,
        # Modules whose functions the template calls.
        "charts": charts,
        "comparing": comparing,
    }
