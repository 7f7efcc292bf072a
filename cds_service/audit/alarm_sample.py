"""The random sample of each unit's `false` verdicts, which reviewers judge from the worklist.

Alarms are handed out in the order of their random draws. The reviewed ones are therefore a random
sample too, wherever the reviewers stop. A review that someone chose to make counts separately.
"""

from dataclasses import dataclass

import sqlalchemy as sa

from cds_service.audit import reviews
from cds_service.audit.unit_report import Days, units_of
from cds_service.domain.errors import NotFoundError
from cds_service.store import unit_alarms
from cds_service.store.unit_alarms import Drawn, Sample
from cds_service.usecases.callers import RequestContext
from cds_service.usecases.pages import AssessmentView, view_assessment


@dataclass(frozen=True, slots=True)
class Case:
    """An alarm that is open for review. `left` counts those of its unit that wait."""

    drawn: Drawn
    view: AssessmentView
    left: int


def waiting(ctx: RequestContext, days: Days) -> dict[str, int]:
    """Count the alarms that wait for review, in each unit that has any."""
    units = units_of(ctx.app.database, ctx.site)
    with ctx.app.database.reading() as db:
        counts = {
            unit: unit_alarms.count_unanswered(db, _of(db, ctx, unit, days)) for unit in units
        }
    return {unit: count for unit, count in counts.items() if count}


def go_on(ctx: RequestContext, unit: str, days: Days, after: Drawn | None = None) -> str | None:
    """Choose the reviewer's next alarm and return its id, or None if none is left for them."""
    with ctx.app.database.writing() as db:
        from_draw = after.draw if after else -1.0
        return unit_alarms.open_next(db, _of(db, ctx, unit, days), ctx.agent, from_draw)


def find(ctx: RequestContext, ecg_id: str) -> Drawn:
    with ctx.app.database.reading() as db:
        drawn = unit_alarms.find_drawn(db, ctx.site, ecg_id)
    if not drawn:
        raise NotFoundError("The sample has no such alarm")
    return drawn


def open_case(ctx: RequestContext, drawn: Drawn, days: Days) -> Case:
    """Return what a reviewer needs to see, and audit that view."""
    with ctx.app.database.reading() as db:
        left = unit_alarms.count_unanswered(db, _of(db, ctx, drawn.unit, days))
    return Case(drawn, view_assessment(ctx, drawn.assessment_id), left)


def answer(ctx: RequestContext, drawn: Drawn, request: reviews.ReviewRequest) -> None:
    """Store a review. If the second step fails, the alarm is only handed out once more."""
    reviews.record(ctx, drawn.assessment_id, request)
    with ctx.app.database.writing() as db:
        unit_alarms.mark_answered(db, drawn.ecg_id, ctx.agent)


def _of(db: sa.Connection, ctx: RequestContext, unit: str, days: Days) -> Sample:
    share = ctx.app.settings.alarm_sample_share
    return unit_alarms.sample_of(db, ctx.site, unit, share, days.interval())
