"""Use cases: list the unread ECGs, open one for reading, and go on to the next.

Signing is `audit.reviews.record`. A view of patient data is audited before it is returned.
"""

from dataclasses import dataclass, replace

import sqlalchemy as sa

from cds_service.domain import now
from cds_service.domain.jobs import JobState
from cds_service.domain.patients import Patient
from cds_service.domain.reports import Report, ReportStatus
from cds_service.store import audit, reports, worklist
from cds_service.store.ecgs import StoredEcg
from cds_service.store.reviews import Review
from cds_service.store.worklist import Backlog, Counts, Criteria, DeliveryFault, Reader
from cds_service.usecases import over_reads
from cds_service.usecases.callers import RequestContext
from cds_service.usecases.comparison import compare_with_previous
from cds_service.usecases.records import audit_access, ecg_at
from cds_service.usecases.reports import report_at
from inference.interpretation import Interpretation
from inference.serial import Comparison
from inference.statements import Severity

LISTED = 50


@dataclass(frozen=True, slots=True)
class Entry:
    """An unread ECG, the severity under which it is listed, and who else has it open."""

    report: Report
    severity: Severity
    other_reader: str | None


@dataclass(frozen=True, slots=True)
class Worklist:
    """`archived` counts the back-loads that the same filters would find.

    The ECGs whose analysis has `failed` or is `waiting` have no reading for a filter to match.
    """

    entries: list[Entry]
    counts: Counts
    archived: Counts
    failed: Backlog
    waiting: Backlog
    undelivered: Backlog

    @property
    def patients(self) -> set[Patient]:
        """Everyone whom the page names."""
        held = (*self.failed.newest, *self.waiting.newest, *self.undelivered.newest)
        return {entry.report.patient for entry in self.entries} | {ecg.patient for ecg in held}


def view_worklist(ctx: RequestContext, reader: Reader | None, criteria: Criteria) -> Worklist:
    """Return the start of the worklist. `reader` is None for a user who cannot sign."""
    with ctx.app.database.reading() as db:
        # These come first, so that an ECG whose analysis ends meanwhile is not missed by both.
        waiting, failed = (
            worklist.unanalysed(db, ctx.site, state, archive=criteria.archive)
            for state in (JobState.PENDING, JobState.FAILED)
        )
        listed = worklist.first(db, ctx.site, criteria, LISTED)
        found = reports.find_all(db, listed)
        others = worklist.opened_by_others(db, ctx.site, ctx.agent)
        counts = worklist.count(db, ctx.site, criteria)
        in_archive = replace(criteria, archive=True)
        archived = counts if criteria.archive else worklist.count(db, ctx.site, in_archive)
        undelivered = worklist.undelivered(db, ctx.site)
    entries = [Entry(found[key], severity, others.get(key)) for key, severity in listed.items()]
    view = Worklist(entries, counts, archived, failed, waiting, undelivered)
    audit_access(ctx, audit.Action.VIEW, "Worklist", None, view.patients)
    if reader:
        with ctx.app.database.writing() as db:
            worklist.leave(db, reader)
    return view


@dataclass(frozen=True, slots=True)
class Case:
    """An ECG that is open for reading, with the patient's previous one if there is any.

    `changes` is None unless the two can be compared. `left` counts the worklist's unread ECGs.
    """

    report: Report
    stored: StoredEcg
    previous: tuple[Report, StoredEcg] | None
    changes: Comparison | None
    other_reader: str | None
    left: Counts
    delivery_faults: list[DeliveryFault]


def open_case(ctx: RequestContext, reader: Reader | None, ecg_id: str, criteria: Criteria) -> Case:
    """Return what a reader needs to see, and keep other readers from being led to this ECG."""
    with ctx.app.database.reading() as db:
        report = report_at(db, ctx.site, ecg_id)
        # A withdrawn ECG may be another patient's, so it has no previous one.
        earlier_id, changes = (None, None) if report.withdrawn else _previous(db, ctx, report)
        earlier = reports.find(db, earlier_id) if earlier_id else None
        case = Case(
            report,
            ecg_at(db, ctx.site, ecg_id),
            (earlier, ecg_at(db, ctx.site, earlier.id)) if earlier else None,
            changes if earlier else None,
            worklist.opened_by_others(db, ctx.site, ctx.agent).get(ecg_id),
            worklist.count(db, ctx.site, criteria),
            worklist.delivery_faults(db, ecg_id),
        )
    with ctx.app.database.writing() as db:
        _hold(db, reader, report)
        for shown in filter(None, (report, earlier)):
            _audit_view(db, ctx, shown)
    return case


def open_unanalysed(ctx: RequestContext, ecg_id: str) -> StoredEcg | None:
    """Return an ECG whose analysis has failed or waits, or None if it has a report by now."""
    with ctx.app.database.reading() as db:
        stored = ecg_at(db, ctx.site, ecg_id)
        if stored.ecg.alarm or reports.find(db, ecg_id):
            return None
    audit_access(ctx, audit.Action.VIEW, f"Observation/{ecg_id}", stored.patient)
    return stored


def _previous(
    db: sa.Connection, ctx: RequestContext, report: Report
) -> tuple[str | None, Comparison | None]:
    """Choose the previous ECG as cards do. One that the models cannot compare is still shown."""
    reading, models = report.assessment.analysis, ctx.active.models.digest
    if serial := compare_with_previous(db, reading, report.patient, report.chart, models):
        return serial.previous.ecg.id, serial.changes
    return worklist.earlier_ecg(db, report), None


def preview(
    ctx: RequestContext, reader: Reader | None, ecg_id: str, edits: over_reads.Edits
) -> tuple[Report, Interpretation]:
    """Return an ECG's report, and the reading that signing these edits would give it."""
    with ctx.app.database.writing() as db:
        report = report_at(db, ctx.site, ecg_id)
        _hold(db, reader, report)
        _audit_view(db, ctx, report)
    unstored = Review("", report.assessment.id, ecg_id, "", None, ctx.agent, now())
    with ctx.app.database.reading() as db:
        return report, over_reads.corrected_reading(db, report, edits, unstored)


def go_on(
    ctx: RequestContext,
    reader: Reader,
    criteria: Criteria,
    *,
    skipping: str | None = None,
    from_the_top: bool = False,
) -> str | None:
    """Choose the reader's next ECG and return its id, or None if none is left for them.

    It is chosen afresh each time, so a grave ECG that has just arrived comes next.
    """
    with ctx.app.database.writing() as db:
        worklist.leave(db, reader, forget_skipped=from_the_top)
        if skipping:
            worklist.visit(db, reader, report_at(db, ctx.site, skipping).id, skipped=True)
        if ecg_id := worklist.next_for(db, reader, criteria):
            worklist.visit(db, reader, ecg_id)
        return ecg_id


def _hold(db: sa.Connection, reader: Reader | None, report: Report) -> None:
    if reader:
        worklist.leave(db, reader)
        if report.status is ReportStatus.PRELIMINARY:
            worklist.visit(db, reader, report.id)


def _audit_view(db: sa.Connection, ctx: RequestContext, report: Report) -> None:
    audit.record(db, ctx.agent, audit.Action.VIEW, report.patient, f"DiagnosticReport/{report.id}")
