"""Precomputed counts, which give a search its total without reading its matches.

A *cell* is a row of `counts`: the number of records with one term and one kind, in one month and
one range of probability. A `Tally` says what those are for one table.

Cells are updated while the audit trail is sealed, so requests share no lock on them. A record that
never changes is added when its own event is sealed. A report does change, so its writer appends to
`count_changes`, and the next seal moves those rows into the cells.
"""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import pairwise
from typing import Any, TypeVar

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from cds_service.store.database import insert_rows
from cds_service.store.paging import Condition, Interval, one_of_many, unindexed, within
from cds_service.store.tables import (
    assessment_terms,
    assessments,
    audit_events,
    cards,
    count_changes,
    counts,
    patients,
    reports,
)

T = TypeVar("T", datetime, float)
Rows = sa.Select[*tuple[Any, ...]]
Value = sa.ColumnElement[Any]

# Where each range of probability starts. Ranges are narrow where most percentages fall. They are a
# stored format.
STEPS = (-1, 0, 0.01, 0.1, 0.5, 1, 2, 5, 10, 20, 35, 50, 65, 80, 90, 95, 98, 99, 99.5, 100)
MAX_CHANGES_A_SEAL = 20_000  # SQLite takes at most 32,766 parameters in a statement.

_END_OF_TIME = datetime.max.replace(tzinfo=UTC)
_EVERY_ROW = sa.true()
_BLANK = sa.literal_column("''", sa.Text)
_ZERO, _ONE = (sa.literal_column(digit, sa.Integer) for digit in "01")


@dataclass(frozen=True, slots=True, eq=False)
class Tally:
    """One way to count a table's rows. Its name and the meaning of its cells are a stored format.

    Each row that passes `filter` adds its `weight` to its cell, which also keeps the least and the
    greatest `number`. `stored_by` turns a condition on audit events into one on the rows that those
    events stored. Reports have none, since `note_report` counts them.
    """

    name: str
    table: sa.FromClause
    site: Value
    time: Value
    kind: Value
    term: Value = _BLANK
    probability: Value = _ZERO
    number: Value = _ZERO
    weight: Value = _ONE
    filter: Condition = _EVERY_ROW
    stored_by: Callable[[Condition], Condition] | None = None

    def select(self, *columns: Value) -> Rows:
        return sa.select(*columns).select_from(self.table).where(self.filter)


_ASSESSMENT, _TERM = assessments.c, assessment_terms.c
_EVENT, _REPORT, _CHANGE = audit_events.c, reports.c, count_changes.c
_CHANGES = sa.select(*_CHANGE[tuple(counts.c.keys())])
_UNSEALED = _EVENT.seal.is_(None)


def _ids_stored_by(events: Condition, action: str, prefix: str) -> sa.Select[str]:
    ids = sa.select(sa.func.substr(_EVENT.entity, len(prefix) + 1))
    return ids.where(events, _EVENT.action == action)


def _assessed_by(events: Condition) -> Condition:
    return _ASSESSMENT.id.in_(_ids_stored_by(events, "assess", "RiskAssessment/"))


ASSESSMENTS = Tally(
    "assessment",
    assessments,
    site=_ASSESSMENT.site,
    time=_ASSESSMENT.occurred_at,
    kind=_ASSESSMENT.kind,
    probability=_ASSESSMENT.probability,
    number=_ASSESSMENT.number,
    stored_by=_assessed_by,
)
ASSESSMENTS_BY_ISSUE = replace(
    ASSESSMENTS, name="assessment issued", time=_ASSESSMENT.created_at, probability=_ZERO
)
ASSESSMENTS_BY_TERM = {
    parameter: Tally(
        f"assessment {parameter}",
        assessment_terms,
        filter=_TERM.parameter == parameter,
        site=_TERM.site,
        time=_TERM.occurred_at,
        kind=_TERM.kind + _BLANK,  # Otherwise PostgreSQL scans the index once for each kind.
        term=_TERM.code,
        probability=_TERM.probability,
        number=_TERM.assessment_number,
        stored_by=lambda events: _TERM.assessment_number.in_(
            sa.select(_ASSESSMENT.number).where(_assessed_by(events))
        ),
    )
    for parameter in ("severity", "statement")
}
EVENTS = Tally(
    "event",
    audit_events,
    site=_EVENT.site,
    time=_EVENT.recorded_at,
    kind=_EVENT.action,
    term=_EVENT.agent,
    stored_by=lambda events: events,
)
CARDS = Tally(
    "card",
    cards.join(patients),
    site=patients.c.site,
    time=cards.c.created_at,
    kind=sa.func.coalesce(cards.c.topic, _BLANK),
    term=sa.func.coalesce(cards.c.indicator, _BLANK),
    stored_by=lambda events: cards.c.id.in_(_ids_stored_by(events, "card", "Card/")),
)
REPORTS = Tally(
    "report",
    reports,
    site=_REPORT.site,
    time=_REPORT.taken_at,
    kind=_REPORT.status,
)
REPORTS_BY_UPDATE = replace(REPORTS, name="report updated", time=_REPORT.updated_at)
# A `not-snomed` term cancels the statement that implies its code: see `facets.search_terms`.
REPORTS_BY_CONCLUSION = replace(
    REPORTS,
    name="report conclusion",
    table=reports.join(assessments, _ASSESSMENT.id == _REPORT.assessment_id).join(
        assessment_terms, _TERM.assessment_number == _ASSESSMENT.number
    ),
    filter=sa.or_(*(_TERM.parameter == each for each in ("statement", "snomed", "not-snomed"))),
    term=_TERM.code,
    weight=sa.case((_TERM.parameter == "not-snomed", -_ONE), else_=_ONE),
)
TALLIES = (
    *(ASSESSMENTS, ASSESSMENTS_BY_ISSUE, *ASSESSMENTS_BY_TERM.values(), EVENTS, CARDS),
    *(REPORTS, REPORTS_BY_UPDATE, REPORTS_BY_CONCLUSION),
)

# `note_report` selects from these tables, so a batch must send their rows first.
count_changes.add_is_dependent_on(reports)
count_changes.add_is_dependent_on(assessment_terms)


# Reading the counts


@dataclass(frozen=True, slots=True)
class Selection:
    """The records of a site that have one of the values of each criterion that is not None."""

    tally: Tally
    site: str
    kinds: Collection[str] | None = None
    terms: Collection[str] | None = None
    times: Sequence[Interval[datetime]] | None = None
    probabilities: Sequence[Interval[float]] | None = None


@dataclass(frozen=True, slots=True)
class Extent:
    """How many records match, their kinds, and bounds on their numbers."""

    total: int
    kinds: Collection[str]
    first: int
    last: int


def total(db: sa.Connection, selection: Selection, left_out: Condition | None) -> int:
    return extent(db, selection, left_out).total


def extent(db: sa.Connection, selection: Selection, left_out: Condition | None) -> Extent:
    """Count some records, without those that are `left_out`. Those should be few.

    Cells that lie wholly inside the ranges are added up, and the rest is counted row by row. It is
    one SQL statement, so a concurrent seal cannot change the result.
    """
    tally = selection.tally
    months, partial_months = _split(selection.times, _month_up, _month_down)
    steps, partial_steps = _split(selection.probabilities, _step_up, _step_down)
    whole = replace(selection, times=months, probabilities=steps)
    unranged = _matching(db, replace(selection, times=None, probabilities=None), tally)
    in_times, in_months = within(tally.time, selection.times), within(tally.time, months)
    in_probabilities = within(tally.probability, selection.probabilities)
    # Each of these is read from the index of its first range, which is the narrow one.
    partial = [
        *((within(tally.time, [each]), in_probabilities) for each in partial_months),
        *((within(tally.probability, [each]), in_months) for each in partial_steps),
    ]

    def in_cells(cell: Any) -> Rows:
        summed = sa.select(cell.kind, *_measures(*cell["total", "first", "last"]))
        where = cell.tally == tally.name, _matching(db, whole, cell)
        return summed.where(*where).group_by(cell.kind)

    def in_rows(*where: Condition, weight: Value = tally.weight) -> Rows:
        summed = tally.select(tally.kind, *_measures(weight, tally.number, tally.number))
        return summed.where(*where).group_by(tally.kind)

    parts = [in_cells(counts.c)]
    parts += [in_rows(unranged, narrow, unindexed(other)) for narrow, other in partial]
    if tally.stored_by:
        parts.append(in_rows(tally.stored_by(_UNSEALED), unindexed(_matching(db, whole, tally))))
    else:
        parts.append(in_cells(count_changes.c))
    if left_out is not None:
        in_ranges = unindexed(in_times & in_probabilities)
        parts.append(in_rows(unranged, left_out, in_ranges, weight=-tally.weight))
    if not (found := db.execute(sa.union_all(*parts)).all()):
        return Extent(0, (), 0, 0)
    kinds, totals, firsts, lasts = zip(*found, strict=True)
    return Extent(int(sum(totals)), set(kinds), min(firsts), max(lasts))


def _matching(db: sa.Connection, selection: Selection, columns: Any) -> Condition:
    """Return SQL for a selection. `columns` are those of a table of cells, or a `Tally`."""
    # The cells' index has the term before the kind, so even a blank term must be named.
    terms = [""] if selection.tally.term is _BLANK else selection.terms
    listed = (columns.kind, selection.kinds), (columns.term, terms)
    return sa.and_(
        columns.site == selection.site,
        *(one_of_many(db, column, values) for column, values in listed if values is not None),
        within(columns.time, selection.times),
        within(columns.probability, selection.probabilities),
    )


def _split(
    intervals: Sequence[Interval[T]] | None, up: Callable[[T], T], down: Callable[[T], T]
) -> tuple[list[Interval[T]] | None, list[Interval[T]]]:
    """Return the parts of some intervals that are whole cells, and what is left over."""
    whole, partial = [], []
    for interval in intervals or ():
        start = None if interval.start is None else up(interval.start)
        end = None if interval.end is None else down(interval.end)
        if start is not None and end is not None and start >= end:
            partial.append(interval)
            continue
        whole.append(Interval(start, end))
        ends = Interval(interval.start, start), Interval(end, interval.end)
        partial += [part for part in ends if part.start != part.end]
    return None if intervals is None else whole, partial


def _month_down(moment: datetime) -> datetime:
    return datetime(*moment.astimezone(UTC).timetuple()[:2], 1, tzinfo=UTC)


def _month_up(moment: datetime) -> datetime:
    first, month = _month_down(moment), timedelta(31)
    if first == moment:
        return first
    return _month_down(first + month) if first <= _END_OF_TIME - month else _END_OF_TIME


def _step_down(percent: float) -> float:
    if percent > STEPS[-1]:
        return math.inf  # The last step has nothing above 100.
    return max((step for step in STEPS if step <= percent), default=-math.inf)


def _step_up(percent: float) -> float:
    return min((step for step in STEPS if step >= percent), default=math.inf)


# Keeping the counts


def note_report(db: sa.Connection, ecg_id: str, change: int) -> None:
    """Add a report to the counts with 1, or remove it with -1. Its row must be locked or new."""
    insert_rows(db, _noting(db.dialect.name), [{"ecg": ecg_id, "change": change}])


def add_sealed(db: sa.Connection, seal: int) -> None:
    """Add what a new seal's events stored to the cells. Only one transaction at a time may."""
    db.execute(_adding_sealed(db.dialect.name), {"seal": seal})
    oldest = sa.select(_CHANGE.number).order_by(_CHANGE.number).limit(MAX_CHANGES_A_SEAL)
    if numbers := db.scalars(oldest).all():
        moved = one_of_many(db, _CHANGE.number, numbers)
        db.execute(_adding(db.dialect.name, _CHANGES.where(moved)))
        db.execute(count_changes.delete().where(moved))


def fresh_cells(dialect: str) -> Rows:
    """Select what the cells and the changes should add up to, by reading every record."""
    sealed = (
        _entries(dialect, tally).where(
            ~tally.stored_by(_UNSEALED) if tally.stored_by else sa.true()
        )
        for tally in TALLIES
    )
    return _summed(*sealed)


def are_consistent(db: sa.Connection) -> bool:
    """Say whether the stored counts agree with a fresh count."""
    stored = _summed(counts.select(), _CHANGES)
    both = sa.union_all(stored, fresh_cells(db.dialect.name)).subquery().c
    unpaired = sa.select(*both).where(both.total != 0).group_by(*both).having(sa.func.count() == 1)
    return db.execute(unpaired.limit(1)).first() is None


@cache
def _noting(dialect: str) -> sa.Insert:
    change = sa.bindparam("change", type_=sa.Integer)
    entries = (
        _entries(dialect, replace(tally, weight=tally.weight * change)).where(
            _REPORT.ecg_id == sa.bindparam("ecg")
        )
        for tally in TALLIES
        if not tally.stored_by
    )
    return count_changes.insert().from_select(counts.c.keys(), sa.union_all(*entries))


@cache
def _adding_sealed(dialect: str) -> sa.Insert:
    events = _EVENT.seal == sa.bindparam("seal")
    entries = (
        _entries(dialect, tally).where(tally.stored_by(events))
        for tally in TALLIES
        if tally.stored_by
    )
    return _adding(dialect, *entries)


def _adding(dialect: str, *entries: Rows) -> sa.Insert:
    insert = (sqlite if dialect == "sqlite" else postgresql).insert(counts)
    old, new = counts.c, insert.excluded
    both = {
        "total": old.total + new.total,
        "first": sa.case((new.first < old.first, new.first), else_=old.first),
        "last": sa.case((new.last > old.last, new.last), else_=old.last),
    }
    adding: sa.Insert = insert.on_conflict_do_update(index_elements=counts.primary_key, set_=both)
    return adding.from_select(list(counts.c), _summed(*entries))


def _entries(dialect: str, tally: Tally) -> Rows:
    """Select a row with the columns of `counts` for each of a tally's records."""
    month: Value = sa.func.date_trunc("month", tally.time, "UTC")
    if dialect == "sqlite":
        month = sa.func.substr(tally.time, 1, len("2026-03-")).concat("01 00:00:00.000000")
    step = tally.probability
    if step is not _ZERO:
        below = ((step < end, float(start)) for start, end in pairwise(STEPS))
        step = sa.case(*below, else_=float(STEPS[-1]))
    cell = sa.literal(tally.name), tally.site, tally.term, tally.kind, month, step
    values = *cell, tally.weight, tally.number, tally.number
    named = (value.label(name) for value, name in zip(values, counts.c.keys(), strict=True))
    return tally.select(*named).where(tally.kind.is_not(None))


def _summed(*entries: Rows) -> Rows:
    """Add up rows that have the columns of `counts`, by cell."""
    columns = sa.union_all(*entries).subquery().c
    cell = [columns[key.name] for key in counts.primary_key]
    return sa.select(*cell, *_measures(*columns["total", "first", "last"])).group_by(*cell)


def _measures(total: Value, first: Value, last: Value) -> tuple[Value, ...]:
    return sa.func.sum(total).label("total"), sa.func.min(first), sa.func.max(last)
