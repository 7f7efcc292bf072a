"""The reports on ECGs: the version of each, and an index for search and for the worklist.

A report's content is that of its ECG's current assessment. Its row here is the only part that is
ever updated. It is added under the lock of the ECG's patient, so that no withdrawal can miss it.
"""

from collections.abc import Collection
from typing import Any
from uuid import UUID

import sqlalchemy as sa

from cds_service.domain import derive_id, now
from cds_service.domain.assessments import Assessment, grave_disagreements
from cds_service.domain.ecgs import Withdrawal
from cds_service.domain.reports import Report, ReportStatus
from cds_service.store import analyses, assessments, counts
from cds_service.store import patients as patient_store
from cds_service.store.database import insert_rows
from cds_service.store.ecgs import withdrawal_reason
from cds_service.store.paging import one_of_many
from cds_service.store.tables import UtcDateTime, ecgs, patients, reports, unread_statements
from inference.statements import Severity

PRIORITIES = {severity: place for place, severity in enumerate(Severity)}
"""The column `priority` for each severity. The gravest has the lowest number."""

_FIRST_ID, _LAST_ID = str(UUID(int=0)), str(UUID(int=2**128 - 1))
_WITHDRAWN = withdrawal_reason(ecgs.c.id)
# The columns of a new report, by where their values come from.
_OF_ASSESSMENT: dict[str, sa.ColumnElement[object]] = {
    name: sa.bindparam(f"new_{name}", type_=reports.c[name].type)
    for name in ("assessment_id", "reading", "review_number", "severity", "priority")
}
_OF_ECG: dict[str, sa.ColumnElement[object]] = {
    "ecg_id": ecgs.c.id,
    "site": patients.c.site,
    **{name: ecgs.c[name] for name in ("patient_id", "taken_at", "is_backload")},
    "version": sa.literal(1),
    "status": sa.case(
        (_WITHDRAWN.is_not(None), ReportStatus.WITHDRAWN.value),
        else_=sa.bindparam("new_status", type_=sa.Text),
    ),
}
STAMP_LOCK = 0xEC6CD6
DATABASE_CLOCK = sa.func.clock_timestamp(type_=UtcDateTime)
# The time of a change, by dialect. On PostgreSQL the transaction first takes a shared lock, which
# blocks nobody and shows `report_search` whom to wait for. All hosts use the database's clock.
_STAMP: dict[str, sa.ColumnElement[Any]] = {
    "sqlite": sa.bindparam("stamp", callable_=now, type_=UtcDateTime),
    "postgresql": sa.select(DATABASE_CLOCK)
    .select_from(sa.select(sa.func.pg_advisory_xact_lock_shared(STAMP_LOCK)).subquery())
    .scalar_subquery(),
}
_ADD = {
    dialect: reports.insert().from_select(
        [*_OF_ASSESSMENT, *_OF_ECG, "updated_at"],
        sa.select(*_OF_ASSESSMENT.values(), *_OF_ECG.values(), stamp)
        .select_from(ecgs.join(patients))
        .where(ecgs.c.id == sa.bindparam("ecg"), ~sa.exists().where(reports.c.ecg_id == ecgs.c.id)),
    )
    for dialect, stamp in _STAMP.items()
}
_ADD_UNLESS_THERE = {dialect: add.returning(reports.c.number) for dialect, add in _ADD.items()}
_OF_THE_ECG = reports.c.ecg_id == sa.bindparam("ecg")
_LOCK = reports.select().where(_OF_THE_ECG).with_for_update(key_share=True)
_COPIED = "number", "site", "is_backload", "priority", "taken_at"
_INDEX_STATEMENT = unread_statements.insert().from_select(
    [*_COPIED, "code"],
    sa.select(*reports.c[_COPIED], sa.bindparam("statement", type_=sa.Text)).where(
        _OF_THE_ECG, reports.c.status == ReportStatus.PRELIMINARY.value
    ),
)
unread_statements.add_is_dependent_on(reports)
_ROWS = sa.select(
    *reports.c["ecg_id", "version", "updated_at", "is_backload"],
    *patients.c["site", "system", "value"],
    withdrawal_reason(reports.c.ecg_id).label("withdrawn"),
).join_from(reports, patients)


def note_assessment(db: sa.Connection, assessment: Assessment, *, is_first: bool = False) -> bool:
    """Bring a report up to date with an assessment that was just issued.

    Return whether that made a new version, as opposed to a mere change of the chart. `is_first`
    says that the ECG is known to have no report yet.
    """
    analysis, finding = assessment.analysis, assessment.finding
    severity, priority = finding.severity, PRIORITIES[finding.severity]
    if grave_disagreements(finding):  # A danger that only the cart reports needs a reader soon too.
        priority = min(priority, PRIORITIES[Severity.URGENT])
    new = {
        "assessment_id": assessment.id,
        "reading": derive_id(analysis.id, [each.text for each in finding.statements]),
        "review_number": analysis.review_number or 0,
        "severity": severity.value,
        "priority": priority,
        "status": ReportStatus.of(finding).value,
    }
    parameters = {f"new_{name}": new[name] for name in new} | {"ecg": analysis.ecg.id}
    if is_first:
        insert_rows(db, _ADD[db.dialect.name], [parameters])
    if is_first or db.scalar(_ADD_UNLESS_THERE[db.dialect.name], parameters):
        counts.note_report(db, analysis.ecg.id, 1)
        _index_statements(db, assessment, is_new=True)
        return True

    old = db.execute(_LOCK, {"ecg": analysis.ecg.id}).one()
    if old.review_number > new["review_number"]:
        return False
    if old.reading == new["reading"]:
        _update(db, analysis.ecg.id, assessment_id=assessment.id)
        return False
    if old.status == ReportStatus.WITHDRAWN:
        new["status"] = old.status
    _update(db, analysis.ecg.id, **new, **_next_version(db))
    _index_statements(db, assessment)
    return bool(old.status != ReportStatus.WITHDRAWN)


def note_withdrawal(db: sa.Connection, ecg_id: str) -> Report | None:
    """Give a report a new version, after its ECG was withdrawn or reinstated, and return it."""
    db.execute(_LOCK, {"ecg": ecg_id})
    if not (report := find(db, ecg_id)):
        return None
    _update(db, ecg_id, status=report.status.value, **_next_version(db))
    _index_statements(db, report.assessment)
    return find(db, ecg_id)


def _update(db: sa.Connection, ecg_id: str, **changes: object) -> None:
    """Change a report whose row is locked, and move it between the precomputed counts."""
    counts.note_report(db, ecg_id, -1)
    db.execute(reports.update().filter_by(ecg_id=ecg_id).values(changes))
    counts.note_report(db, ecg_id, 1)


def _next_version(db: sa.Connection) -> dict[str, object]:
    return {"version": reports.c.version + 1, "updated_at": _STAMP[db.dialect.name]}


def ids_at(db: sa.Connection, site: str, ecg_ids: Collection[str]) -> set[str]:
    """Return those of these ids that are of this site's reports, or that such an id starts with."""
    rows, key = sa.select(*reports.c["ecg_id", "site"]), reports.c.ecg_id
    whole = db.execute(rows.where(one_of_many(db, key, ecg_ids)))
    found = {row.ecg_id for row in whole if row.site == site}
    for start in (each for each in ecg_ids if len(each) < len(_FIRST_ID)):
        starting = key.between(start + _FIRST_ID[len(start) :], start + _LAST_ID[len(start) :])
        if any(row.site == site for row in db.execute(rows.where(starting))):
            found.add(start)
    return found


def _index_statements(db: sa.Connection, assessment: Assessment, *, is_new: bool = False) -> None:
    """Keep a report's statements in the worklist's index for as long as it is preliminary."""
    ecg_id, codes = assessment.analysis.ecg.id, {s.code for s in assessment.finding.statements}
    if not is_new:
        number = sa.select(reports.c.number).filter_by(ecg_id=ecg_id).scalar_subquery()
        db.execute(unread_statements.delete().filter_by(number=number))
    insert_rows(db, _INDEX_STATEMENT, [{"ecg": ecg_id, "statement": code} for code in codes])


def find(db: sa.Connection, ecg_id: str) -> Report | None:
    """Return an ECG's report. An alarm has none, and nor has an ECG that is not yet analysed."""
    return find_all(db, [ecg_id]).get(ecg_id)


def find_all(db: sa.Connection, ecg_ids: Collection[str]) -> dict[str, Report]:
    """Return the reports on some ECGs, by id."""
    rows = db.execute(_ROWS.where(one_of_many(db, reports.c.ecg_id, ecg_ids))).all()
    versions = assessments.versions_of(db, [row.ecg_id for row in rows])
    current = {key: assessments.current_version(of_ecg).id for key, of_ecg in versions.items()}
    loaded = analyses.load_assessments(db, current.values())
    charts = patient_store.charts_of(db, {patient_store.from_row(row) for row in rows})
    return {
        row.ecg_id: Report(
            loaded[current[row.ecg_id]],
            patient := patient_store.from_row(row),
            charts[patient],
            row.version,
            row.updated_at,
            row.withdrawn and Withdrawal(row.withdrawn),
            row.is_backload,
        )
        for row in rows
    }
