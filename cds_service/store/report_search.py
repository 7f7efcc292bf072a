"""Searches a site's reports, a page at a time, and lets a client poll for those that changed.

A change is stamped before its transaction commits, so a later stamp can become visible first. A
client that then asked only for later changes would miss the earlier one for good. So a search by
time of change waits for the transactions that have taken a stamp, and shows nothing newer.
"""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial

import sqlalchemy as sa

from cds_service.domain import now
from cds_service.domain.errors import UnavailableError
from cds_service.domain.patients import Patient
from cds_service.domain.reports import Report, ReportStatus
from cds_service.store import counts
from cds_service.store import reports as report_store
from cds_service.store.database import Database
from cds_service.store.paging import (
    Condition,
    Interval,
    Listing,
    Page,
    Paging,
    one_of,
    page,
    within,
)
from cds_service.store.patients import ids_of
from cds_service.store.tables import assessment_terms, assessments, reports
from inference.statements import CATALOGUE

MAX_WAIT_FOR_WRITERS_S = 5.0
_CHECK_EVERY_S = 0.01
# Up to this many assessments with a conclusion are all read and sorted. With more, it is quicker to
# read the site's reports in order, and to test each one.
MAX_RARE = 10_000

_ROW, _TERM = reports.c, assessment_terms.c
_ORDERS = {"date": _ROW.taken_at, "_lastUpdated": _ROW.updated_at}
_WRITERS = sa.text(
    "SELECT virtualtransaction FROM pg_locks"
    " WHERE locktype = 'advisory' AND classid = 0 AND objid = :key AND objsubid = 1"
    " AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
).bindparams(key=report_store.STAMP_LOCK)


@dataclass(frozen=True, slots=True)
class ReportCriteria:
    """A report matches if it has one of the values of each criterion that is not None.

    It must have one conclusion of each set in `conclusions`: a statement's code, or SNOMED CT's.
    """

    patient: Patient | None = None
    ids: Collection[str] | None = None
    statuses: Collection[str] | None = None
    conclusions: Sequence[Collection[str]] = ()
    dates: Sequence[Interval[datetime]] | None = None
    updates: Sequence[Interval[datetime]] | None = None


def search(database: Database, site: str, criteria: ReportCriteria, paging: Paging) -> Page[Report]:
    """Return a page, the newest ECG first. A search by time of change has the oldest change first.

    In such a search, a report that changes while the pages are read is left to the next poll.
    """
    if criteria.updates is not None:
        paging = replace(paging, sort=paging.sort or "_lastUpdated")
    is_poll = criteria.updates is not None or "_lastUpdated" in (paging.sort or "")
    settled = _settled_until(database) if is_poll and not paging.cursor else None
    with database.reading() as db:
        listing = _listing(db, site, criteria)
        if is_poll:
            listing = replace(listing, arrival=_ROW.updated_at, newest=settled)
        if not listing.among:
            paging = paging.counted()
        found = page(db, listing, paging, sa.select(_ROW.ecg_id))
        by_id = report_store.find_all(db, [row.ecg_id for row in found.items])
    loaded = (by_id[row.ecg_id] for row in found.items)
    shown = [each for each in loaded if not is_poll or each.updated_at <= found.newest]
    return Page(shown, found.total, found.next)


def _settled_until(database: Database) -> datetime:
    """Return the present time, once every change that was stamped before it is committed."""
    if database.is_sqlite:
        with database.writing():  # There is one writer at a time.
            return now()
    give_up_at = time.monotonic() + MAX_WAIT_FOR_WRITERS_S
    with database.reading() as db:
        moment: datetime = db.execute(sa.select(report_store.DATABASE_CLOCK)).scalar_one()
        writers = set(db.scalars(_WRITERS))
    while writers:
        if time.monotonic() > give_up_at:
            raise UnavailableError("A change to a report is still being stored. Search again")
        time.sleep(_CHECK_EVERY_S)
        with database.reading() as db:
            writers &= set(db.scalars(_WRITERS))
    return moment


def _listing(db: sa.Connection, site: str, criteria: ReportCriteria) -> Listing:
    statuses = {*map(str, ReportStatus)} if criteria.statuses is None else {*criteria.statuses}
    if criteria.conclusions:
        statuses.discard(ReportStatus.WITHDRAWN)  # It is written without its findings.
    where = [within(_ROW.taken_at, criteria.dates), within(_ROW.updated_at, criteria.updates)]
    is_narrow = (criteria.patient, criteria.ids) != (None, None)
    for codes in criteria.conclusions:
        is_rare = not is_narrow and _is_rare(db, codes)
        where.append(_is_among_matches(db, codes) if is_rare else _has_a_match(codes))
        is_narrow |= is_rare
    if not is_narrow:
        where.append(_ROW.site == site)
        selection = _as_selection(site, statuses, criteria)
        count = partial(counts.total, db, selection) if selection else None
        among = _ROW.status, statuses
        return Listing(_ROW.number, _ROW.number, _ORDERS, where, among, count=count)
    where += [
        _ROW.site + "" == site,  # Appending "" keeps the planner off the site's indexes.
        one_of(_ROW.patient_id, ids_of(db, criteria.patient)),
        one_of(_ROW.ecg_id, criteria.ids),
        one_of(_ROW.status, statuses),
    ]
    return Listing(_ROW.number, _ROW.number, _ORDERS, where)


def _as_selection(
    site: str, statuses: Collection[str], criteria: ReportCriteria
) -> counts.Selection | None:
    """Say which precomputed counts answer a search of a whole site, if any do."""
    if criteria.updates is not None:
        if criteria.dates is not None or criteria.conclusions:
            return None
        return counts.Selection(counts.REPORTS_BY_UPDATE, site, statuses, times=criteria.updates)
    match criteria.conclusions:
        case []:
            return counts.Selection(counts.REPORTS, site, statuses, times=criteria.dates)
        # A report with two of the statements would be counted twice.
        case [codes] if len(codes) == 1 and len(implied := _implied_by(codes)) <= 1:
            tally, terms = counts.REPORTS_BY_CONCLUSION, {*codes, *implied}
            return counts.Selection(tally, site, statuses, terms, criteria.dates)
    return None


# Search by conclusion. `facets.search_terms` explains the terms. These queries have scalar
# subqueries in place of joins, since PostgreSQL's statistics misjudge how common a code is.


def _is_rare(db: sa.Connection, codes: Collection[str]) -> bool:
    few = sa.select(_TERM.code).where(_is_term_of(codes)).limit(MAX_RARE + 1).subquery()
    return db.execute(sa.select(sa.func.count()).select_from(few)).scalar_one() <= MAX_RARE


def _is_among_matches(db: sa.Connection, codes: Collection[str]) -> Condition:
    """Return SQL that starts from the terms, and finds their reports."""
    its_id = sa.select(assessments.c.id).where(assessments.c.number == _TERM.assessment_number)
    ids = sa.select(its_id.scalar_subquery()).where(_is_term_of(codes), _is_written(codes))
    if db.dialect.name != "postgresql":
        return _ROW.assessment_id.in_(ids)
    return _ROW.assessment_id == sa.any_(sa.func.array(ids.scalar_subquery()))


def _has_a_match(codes: Collection[str]) -> Condition:
    """Return SQL that starts from a report, and tests its terms."""
    number = sa.select(assessments.c.number).where(assessments.c.id == _ROW.assessment_id)
    is_its = _TERM.assessment_number == number.correlate(reports).scalar_subquery()
    terms = sa.select(_TERM.code).where(is_its, _is_term_of(codes), _is_written(codes))
    return terms.limit(1).scalar_subquery().is_not(None)


def _implied_by(codes: Collection[str]) -> dict[str, str | None]:
    """Return the statements that usually have one of these SNOMED CT codes, each with its code."""
    return {name: entry.snomed for name, entry in CATALOGUE.items() if entry.snomed in codes}


def _is_term_of(codes: Collection[str]) -> Condition:
    is_conclusion = _TERM.parameter.in_(["statement", "snomed"])
    return is_conclusion & one_of(_TERM.code, {*codes, *_implied_by(codes)})


def _is_written(codes: Collection[str]) -> Condition:
    """Return SQL that rules out a statement which lacks its usual SNOMED CT code."""
    implied = {name: snomed for name, snomed in _implied_by(codes).items() if name not in codes}
    if not implied:
        return sa.true()
    other = assessment_terms.alias().c
    left_out = sa.select(other.code).where(
        other.parameter == "not-snomed",
        other.code == sa.case(implied, value=_TERM.code),
        other.assessment_number == _TERM.assessment_number,
    )
    return left_out.scalar_subquery().is_(None)
