"""Searches a site's assessments, a page at a time."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial

import sqlalchemy as sa

from cds_service.domain.patients import Patient
from cds_service.store import assessments as assessment_store
from cds_service.store import counts, facets
from cds_service.store.assessments import HAS_OTHERS, ISSUED, StoredAssessment, from_rows
from cds_service.store.ecgs import withdrawal_reason
from cds_service.store.facets import METHOD_OF_FINDING, MODEL_DIGITS
from cds_service.store.paging import (
    BATCH,
    Condition,
    Interval,
    Listing,
    Page,
    Paging,
    SearchPlan,
    conditions,
    one_of,
    one_of_many,
    page,
    unindexed,
    walk,
    within,
)
from cds_service.store.patients import ids_of
from cds_service.store.tables import (
    analyses,
    assessment_terms,
    assessments,
    model_sets,
    withdrawals,
)

# Up to this many matches are sorted. More are read in order from an index.
MAX_SORTED_MATCHES = 5000
# A search by status has a total without being asked, if it is known to have no more matches of any
# status than this.
MAX_COUNTED_MATCHES = 1000
# A page of current assessments ends early after this many pages of matches.
MAX_PAGES_SCANNED = 20

CURRENT, SUPERSEDED, WITHDRAWN = "final", "amended", "entered-in-error"

_TERM = assessment_terms.c
_ORDERS = {
    "_lastUpdated": assessments.c.number,
    "date": assessments.c.occurred_at,
    "probability": assessments.c.probability,
}
_ORDERS_OF_TERMS = dict(
    zip(_ORDERS, _TERM["assessment_number", "occurred_at", "probability"], strict=True)
)

# A loose index scan of a site's kinds (see `store.facets`). DISTINCT would read every row.
_LEAST = sa.select(sa.func.min(assessments.c.kind).label("kind")).filter_by(
    site=sa.bindparam("site")
)
_STEPS = _LEAST.cte("steps", recursive=True)
_NEXT = _LEAST.where(assessments.c.kind > _STEPS.c.kind).correlate(_STEPS).scalar_subquery()
_KINDS = _STEPS.union_all(sa.select(_NEXT).where(_STEPS.c.kind.is_not(None))).select()


@dataclass(frozen=True, slots=True)
class AssessmentCriteria:
    """An assessment matches if it has one of the values of each criterion that is not None.

    `models` are the hashes of model sets, or their beginnings. `probabilities` are percentages.
    `issued` are times of issue. Only `search` and `every` apply `statuses` in full, and
    `current_only`, which leaves out those that are superseded.
    """

    patient: Patient | None = None
    ids: Collection[str] | None = None
    encounters: Collection[str] | None = None
    ecg_ids: Collection[str] | None = None
    methods: Collection[str] | None = None
    findings: Collection[str] | None = None
    severities: Collection[str] | None = None
    statements: Collection[str] | None = None
    risks: Collection[str] | None = None
    models: Collection[str] | None = None
    dates: Sequence[Interval[datetime]] | None = None
    probabilities: Sequence[Interval[float]] | None = None
    issued: Sequence[Interval[datetime]] | None = None
    statuses: Collection[str] | None = None
    current_only: bool = False

    def admits(self, withdrawn: object, superseded: object) -> bool:
        """Say whether what has become of an assessment fits `statuses` and `current_only`."""
        status = WITHDRAWN if withdrawn else SUPERSEDED if superseded else CURRENT
        has_status = self.statuses is None or status in self.statuses
        return has_status and not (self.current_only and superseded)

    @property
    def terms(self) -> dict[str, Collection[str]]:
        """The codes to look for in `assessment_terms`, by parameter."""
        given = {"severity": self.severities, "statement": self.statements}
        return {parameter: codes for parameter, codes in given.items() if codes is not None}

    @property
    def is_narrow(self) -> bool:
        """Whether only a small part of a site's assessments can match."""
        return (self.patient, self.ids, self.encounters, self.ecg_ids) != (None,) * 4


def search(
    db: sa.Connection, site: str, criteria: AssessmentCriteria, paging: Paging
) -> Page[StoredAssessment]:
    """Return a page, newest first: by the ECG's date in a search by date, or else as issued."""
    paging = replace(paging, sort=paging.sort or (None if criteria.dates is None else "-date"))
    if criteria.is_narrow:
        paging = paging.counted()
    if criteria.current_only or criteria.statuses is not None:
        return _admitted_page(db, site, criteria, paging)
    return _page(db, listing(db, site, criteria), paging)


def every(
    db: sa.Connection, site: str, criteria: AssessmentCriteria
) -> Iterator[list[StoredAssessment]]:
    for rows in walk(db, listing(db, site, criteria), ISSUED):
        found = from_rows(db, rows)
        yield [each for each in found if criteria.admits(each.withdrawn, each.superseded_by)]


def listing(db: sa.Connection, site: str, criteria: AssessmentCriteria) -> Listing:
    table = assessments.c
    if criteria.probabilities is not None:
        given = [replace(each, start=max(each.start or 0, 0)) for each in criteria.probabilities]
        criteria = replace(criteria, probabilities=given)  # Starting at 0 excludes NO_PROBABILITY.
    where = [
        one_of(table.patient_id, ids_of(db, criteria.patient)),
        one_of(table.id, criteria.ids),
        one_of(table.encounter, criteria.encounters),
        within(table.occurred_at, criteria.dates),
        within(table.probability, criteria.probabilities),
        within(table.created_at, criteria.issued),
    ]
    statuses = {CURRENT} if criteria.statuses is None else set(criteria.statuses)
    if criteria.current_only:
        statuses.discard(SUPERSEDED)
    if excludes_current := CURRENT not in statuses:
        where.append(_possibly_having(statuses))
    if criteria.ecg_ids is not None:
        made = sa.select(analyses.c.id).where(one_of(analyses.c.ecg_id, criteria.ecg_ids))
        where.append(table.analysis_id.in_(made))
    by_kind = (criteria.methods, criteria.findings, criteria.risks, criteria.models) != (None,) * 4
    kinds = list(_kinds(db, site, criteria)) if by_kind or not criteria.is_narrow else []
    if criteria.is_narrow or excludes_current:
        # Appending "" keeps the planner from choosing an index that starts with the site.
        where += [table.site + "" == site, one_of(table.kind, kinds if by_kind else None)]
        found = Listing(table.number, table.number, _ORDERS, [*where, _has_terms(criteria)])
        has_other_criteria = criteria.is_narrow or criteria.terms or criteria.issued is not None
        if statuses == {SUPERSEDED} and not has_other_criteria:
            return replace(found, source=_reassessed(db, site, kinds, criteria))
        return found
    return _counted_listing(db, site, kinds, criteria, [*where, table.site == site])


def _counted_listing(
    db: sa.Connection,
    site: str,
    kinds: Collection[str],
    criteria: AssessmentCriteria,
    where: list[Condition],
) -> Listing:
    """Return the listing for a search of a whole site, guided by the precomputed counts."""
    table, selections = assessments.c, _selections(site, kinds, criteria)
    # An assessment that has two of the statements would be counted twice.
    if len(selections) == 1 and len(criteria.statements or ()) <= 1:
        where.append(_has_terms(criteria))
        plan = partial(_plan, db, selections[0])
        return Listing(table.number, table.number, _ORDERS, where, (table.kind, kinds), plan)

    # No count gives the total, but each one rules out some kinds and numbers.
    extents = [counts.extent(db, each, None) for each in selections]
    common = set.intersection(*(set(each.kinds) for each in extents))
    first, last = max(each.first for each in extents), min(each.last for each in extents)
    where.append(table.number.between(first, last))
    if min(each.total for each in extents) <= MAX_SORTED_MATCHES:
        where += [one_of(table.kind, common), _has_terms(criteria)]
        return Listing(table.number, table.number, _ORDERS, where)
    where.append(_has_terms(criteria, row_by_row=True))
    return Listing(table.number, table.number, _ORDERS, where, (table.kind, common))


def _has_terms(criteria: AssessmentCriteria, *, row_by_row: bool = False) -> Condition:
    """Return SQL for a severity and a statement. `row_by_row` keeps the planner from a join."""
    tests = []
    for parameter, codes in criteria.terms.items():
        its_terms = facets.terms_of(parameter, sorted(codes))
        first = its_terms.limit(1).scalar_subquery()
        tests.append(first.is_not(None) if row_by_row else its_terms.exists())
    return sa.and_(sa.true(), *tests)


def _selections(
    site: str, kinds: Collection[str], criteria: AssessmentCriteria
) -> list[counts.Selection]:
    """Express a search of a whole site as precomputed counts. A match is in every one of them."""
    plain = counts.Selection(
        counts.ASSESSMENTS, site, kinds, None, criteria.dates, criteria.probabilities
    )
    found = [
        replace(plain, tally=counts.ASSESSMENTS_BY_TERM[parameter], terms=codes)
        for parameter, codes in criteria.terms.items()
    ]
    has_ranges = (criteria.dates, criteria.probabilities) != (None, None)
    if not found and (has_ranges or criteria.issued is None):
        found.append(plain)
    if criteria.issued is not None:
        tally = counts.ASSESSMENTS_BY_ISSUE
        found.append(counts.Selection(tally, site, kinds, times=criteria.issued))
    return found


def _possibly_having(statuses: Collection[str]) -> Condition:
    """Return SQL for the assessments that may have one of these statuses other than current."""
    code = facets.REASSESSED if SUPERSEDED in statuses else facets.FOR_OTHER_PATIENT
    chosen = sa.select(_TERM.assessment_number).filter_by(parameter=facets.HISTORY, code=code)
    if WITHDRAWN not in statuses:
        return assessments.c.number.in_(chosen)
    ever_withdrawn = (
        sa.select(assessments.c.number)
        .join_from(assessments, analyses)
        .join(withdrawals, withdrawals.c.ecg_id == analyses.c.ecg_id)
    )
    return assessments.c.number.in_(sa.union_all(chosen, ever_withdrawn.correlate(None)))


def _reassessed(
    db: sa.Connection, site: str, kinds: Collection[str], criteria: AssessmentCriteria
) -> Listing:
    """List the reassessed matches from `assessment_terms`, which is indexed in each sort order."""
    where = (
        (_TERM.parameter == facets.HISTORY) & (_TERM.code == facets.REASSESSED),
        _TERM.site == site,
        within(_TERM.occurred_at, criteria.dates),
        within(_TERM.probability, criteria.probabilities),
        unindexed(one_of_many(db, _TERM.kind, kinds)),
    )
    return Listing(_TERM.assessment_number, _TERM.assessment_number, _ORDERS_OF_TERMS, where)


def _page(db: sa.Connection, matches: Listing, paging: Paging) -> Page[StoredAssessment]:
    found = page(db, matches, paging, ISSUED)
    return Page(from_rows(db, found.items), found.total, found.next, found.newest)


def _admitted_page(
    db: sa.Connection, site: str, criteria: AssessmentCriteria, paging: Paging
) -> Page[StoredAssessment]:
    """Read pages of all matches until enough of them have a status that is asked for.

    SQL alone cannot tell, since it depends on which patients are linked at this moment.
    """

    def is_admitted(each: StoredAssessment) -> bool:
        return criteria.admits(each.withdrawn, each.superseded_by)

    items: list[StoredAssessment] = []
    matches, cursor = listing(db, site, criteria), paging.cursor
    for _ in range(MAX_PAGES_SCANNED):
        found = _page(db, matches, replace(paging, cursor=cursor))
        places = [place for place, each in enumerate(found.items) if is_admitted(each)]
        if places[(wanted := paging.count - len(items)) :]:  # The next page starts within this one.
            found = _page(db, matches, replace(paging, cursor=cursor, count=places[wanted]))
        items += filter(is_admitted, found.items)
        if not (cursor := found.next) or len(items) >= paging.count:
            break
    if paging.count and not (paging.cursor or cursor):
        return Page(items, len(items), None)
    is_few = found.total is not None and found.total <= MAX_COUNTED_MATCHES
    is_counted = paging.exact_total or not paging.count or is_few
    if not is_counted:
        return Page(items, None, cursor)
    total = _count_admitted(db, site, criteria, replace(matches, newest=found.newest))
    return Page(items, total, cursor)


def _count_admitted(
    db: sa.Connection, site: str, criteria: AssessmentCriteria, matches: Listing
) -> int:
    """Count the matches that have a status that is asked for.

    Only those that may be superseded or withdrawn are read, since all the others are current. Any
    after the listing's `newest` are left out, as they are from the pages.
    """
    columns = sa.select(
        assessments.c.id,
        analyses.c.ecg_id,
        HAS_OTHERS.label("has_others"),
        withdrawal_reason(analyses.c.ecg_id).label("withdrawn"),
    ).join_from(assessments, analyses)
    total, candidates = 0, matches
    if admits_current := criteria.admits(None, None):
        total = page(db, matches, Paging(0), ISSUED).total or 0
        not_current = replace(criteria, statuses={SUPERSEDED, WITHDRAWN}, current_only=False)
        candidates = listing(db, site, not_current)
    to_read = sa.select(assessments.c.number).where(*conditions(candidates.up_to(matches.newest)))
    for numbers in db.scalars(to_read).partitions(BATCH):
        rows = db.execute(columns.where(one_of_many(db, assessments.c.number, numbers))).all()
        if admits_current:
            total -= len(rows)  # They were counted as current above.
        versions = assessment_store.versions_of(db, {row.ecg_id for row in rows if row.has_others})
        for row in rows:
            of_ecg = versions.get(row.ecg_id)
            total += criteria.admits(
                row.withdrawn or (of_ecg and of_ecg[row.id].is_unlinked),
                of_ecg and assessment_store.successor(of_ecg, row.id),
            )
    return total


def _plan(db: sa.Connection, selection: counts.Selection, order: str, newest: int) -> SearchPlan:
    """Count the matches, and choose the index to read them from.

    Many matches are read from the index that has their order, and a few are sorted. The planner
    cannot make that choice, as it knows neither the kinds nor how they correlate with dates.
    """
    tally = selection.tally
    extent = counts.extent(db, selection, tally.number > newest)
    ranges = {
        tally.number: tally.number.between(extent.first, min(extent.last, newest)),
        tally.time: within(tally.time, selection.times),
        tally.probability: within(tally.probability, selection.probabilities),
    }
    orders, among = _ORDERS, (assessments.c.kind, extent.kinds)
    leading = tally.site == selection.site
    if selection.terms is not None:
        orders, among = _ORDERS_OF_TERMS, (_TERM.code, selection.terms)
        ranges[tally.kind] = one_of_many(db, tally.kind, extent.kinds)
        if orders[order] is tally.number:  # The terms' index in that order lacks the site.
            ranges[tally.site], leading = leading, sa.true()
        leading &= tally.filter
    if tally is counts.ASSESSMENTS_BY_ISSUE:  # The sorted indexes lack the time of issue.
        leading &= ranges.pop(tally.number)
    own, others = ranges.pop(orders[order], sa.true()), sa.and_(*ranges.values())
    where = leading, own, others if extent.total <= MAX_SORTED_MATCHES else unindexed(others)
    key = orders["_lastUpdated"]
    return SearchPlan(extent.total, Listing(key, key, orders, where, among))


def _kinds(db: sa.Connection, site: str, criteria: AssessmentCriteria) -> Iterator[str]:
    models = None
    if criteria.models is not None:
        stored = db.scalars(sa.select(model_sets.c.digest))
        models = {each[:MODEL_DIGITS] for each in stored if each.startswith((*criteria.models,))}
    wanted = criteria.methods, criteria.findings, criteria.risks, models
    for kind in filter(None, db.scalars(_KINDS, {"site": site})):
        finding, risk, model = kind.split()
        values = METHOD_OF_FINDING[finding], finding, risk, model
        if all(some is None or value in some for value, some in zip(values, wanted, strict=True)):
            yield kind
