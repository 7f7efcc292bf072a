"""The report on a site's period: volumes, alarms, cards, and accuracy on the reviewed cases.

All rates are fractions.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from typing import TypeVar

import sqlalchemy as sa

from cds_service.store import audit, patients, report_counts, reviews
from cds_service.store.assessment_search import AssessmentCriteria
from cds_service.store.database import Database
from cds_service.store.paging import Interval
from cds_service.store.report_counts import OutcomeCount, ResultCount
from cds_service.store.reviews import Agreement
from cds_service.usecases.callers import RequestContext
from inference.alarms.alarm import Verdict
from inference.interpretation import Rhythm
from inference.statements import rank

CountRow = TypeVar("CountRow", ResultCount, OutcomeCount)
Key = TypeVar("Key")

AF, ALL_ALARMS = "af", "alarms"


@dataclass(frozen=True, slots=True)
class DayCounts:
    """A day in UTC on which anything happened."""

    day: date
    ecgs: int
    unreadable: int
    alarms: int
    cards: int


@dataclass(frozen=True, slots=True)
class AlarmCounts:
    """The alarms of one type, by verdict.

    Of those that `could_be_suppressed`, a receiver has confirmed that it `suppressed` some.
    """

    alarm: str
    true: int
    false: int
    uncertain: int
    could_be_suppressed: int
    suppressed: int


@dataclass(frozen=True, slots=True)
class CardCounts:
    """The cards on one topic, by the last feedback on each. `reasons` are those for overriding."""

    topic: str
    shown: int
    accepted: int
    overridden: int
    reasons: dict[str, int]


@dataclass(frozen=True, slots=True)
class Rate:
    """A proportion: `hits` among `cases` of some `patients`, with its 95% interval."""

    hits: int
    cases: int
    patients: int
    value: float
    low: float
    high: float


@dataclass(frozen=True, slots=True)
class Accuracy:
    """How the service did on the reviewed cases of `af`, of all `alarms`, or of one type of alarm.

    `negatives` counts the `false` verdicts, or the ECGs not read as AF. Any miss is among those.
    A rate is None while it has no case.
    """

    subject: str
    reviewed: int
    negatives: int
    negatives_reviewed: int
    sensitivity: Rate | None
    specificity: Rate | None


@dataclass(frozen=True, slots=True)
class Report:
    """A site's period, from `start` up to `end`. Each ECG and alarm counts once, by its own date.

    Those that are `withdrawn`, or `unfinished` because their analysis waits or failed, count
    nowhere else. The counts are of the models' own results. `agreement` compares each of their
    statements with the `signed` reports, the gravest first.
    """

    site: str
    start: datetime | None
    end: datetime | None
    ecgs: int
    rhythms: dict[str, int]
    unreadable_rate: float | None
    withdrawn: int
    unfinished: int
    alarms: list[AlarmCounts]
    cards: list[CardCounts]
    accuracy: list[Accuracy]
    signed: int
    agreement: list[Agreement]
    days: list[DayCounts]


@dataclass(frozen=True, slots=True)
class ReviewedCase:
    """`alarm` is None for an ECG. `person` is the same for all of a patient's identifiers."""

    alarm: str | None
    finding: str
    truth: str
    person: str


def report(
    ctx: RequestContext, period: Interval[datetime], models: Collection[str] | None = None
) -> Report:
    """Report on the caller's site."""
    return report_on(ctx.app.database, ctx.site, ctx.agent, period, models)


def report_on(
    database: Database,
    site: str,
    agent: str,
    period: Interval[datetime],
    models: Collection[str] | None = None,
) -> Report:
    """Make and audit a site's report. With `models`, only those model sets' results count."""
    with database.writing() as db:
        bounds = (bound.isoformat() if bound else ".." for bound in (period.start, period.end))
        audit.record(db, agent, audit.Action.REPORT, site, "/".join(bounds))
    criteria = AssessmentCriteria(dates=[period], models=models)
    with database.reading() as db:
        results = report_counts.results(db, site, criteria)
        outcomes = report_counts.outcomes(db, site, period)
        unfinished = report_counts.unfinished(db, site, period)
        valid = [row for row in results if not row.withdrawn]
        measured = accuracy(_cases(db, site, criteria), _negatives(valid))
        signed, agreement = reviews.agreement(db, site, criteria)

    ecgs = [row for row in valid if row.alarm is None]
    alarms = [row for row in valid if row.alarm is not None]
    rhythms = _totals_by(ecgs, lambda row: row.finding)
    return Report(
        site,
        period.start,
        period.end,
        ecgs=rhythms.total(),
        rhythms={rhythm.value: rhythms[rhythm] for rhythm in Rhythm},
        unreadable_rate=rhythms[Rhythm.UNREADABLE] / rhythms.total() if ecgs else None,
        withdrawn=sum(row.count for row in results if row.withdrawn),
        unfinished=unfinished,
        alarms=list(_alarms(alarms)),
        cards=list(_cards(outcomes)),
        accuracy=measured,
        signed=signed,
        agreement=sorted(agreement, key=lambda each: rank(each.statement)),
        days=_days(ecgs, alarms, outcomes),
    )


def subjects(alarm: str | None) -> tuple[str, ...]:
    """Return the rows of the accuracy table in which a result counts."""
    return (AF,) if alarm is None else (ALL_ALARMS, alarm)


def is_positive(finding: str) -> bool:
    """An `uncertain` alarm still sounds, so it is positive. An unreadable ECG is negative."""
    return finding in (Rhythm.AF, Verdict.TRUE, Verdict.UNCERTAIN)


def accuracy(cases: Iterable[ReviewedCase], negatives: Mapping[str, int]) -> list[Accuracy]:
    """Measure each subject that has a reviewed case, or a count of its negative results."""
    grouped: dict[str, list[ReviewedCase]] = defaultdict(
        list, {subject: [] for subject in negatives}
    )
    for case in cases:
        for subject in subjects(case.alarm):
            grouped[subject].append(case)
    return [
        Accuracy(
            subject,
            reviewed=len(reviewed),
            negatives=negatives.get(subject, 0),
            negatives_reviewed=sum(not is_positive(case.finding) for case in reviewed),
            sensitivity=_rate([case for case in reviewed if is_positive(case.truth)]),
            specificity=_rate([case for case in reviewed if not is_positive(case.truth)]),
        )
        for subject, reviewed in sorted(grouped.items())
    ]


def _rate(cases: Sequence[ReviewedCase]) -> Rate | None:
    """Return the share of right results."""
    return rate_of([(is_positive(c.finding) == is_positive(c.truth), c.person) for c in cases])


def rate_of(cases: Sequence[tuple[bool, str]]) -> Rate | None:
    """Return the share of hits, with its 95% Clopper-Pearson interval. A case names its person.

    One patient's alarms are correlated, so the interval uses Kish's effective sample size. With n
    cases from each patient that is (Σn)² / Σn², or the number of cases if no patient has two.
    """
    if not cases:
        return None
    from scipy.special import betaincinv  # Imported here, so that serving starts without SciPy.

    hits = sum(is_hit for is_hit, _ in cases)
    sizes = Counter(person for _, person in cases).values()
    value, effective_size = hits / len(cases), len(cases) ** 2 / sum(size**2 for size in sizes)
    right, wrong = value * effective_size, (1 - value) * effective_size
    low = float(betaincinv(right, wrong + 1, 0.025)) if right else 0.0
    high = float(betaincinv(right + 1, wrong, 0.975)) if wrong else 1.0
    return Rate(hits, len(cases), len(sizes), value, low, high)


def _cases(db: sa.Connection, site: str, criteria: AssessmentCriteria) -> Iterator[ReviewedCase]:
    person = patients.person_id_lookup(db)
    for issued, truth in reviews.with_assessments(db, site, criteria):
        facets = issued.facets
        yield ReviewedCase(facets.alarm, facets.finding, truth, person(issued.patient))


def _negatives(results: Iterable[ResultCount]) -> Counter[str]:
    negatives: Counter[str] = Counter()
    for row in results:
        for subject in subjects(row.alarm):
            negatives[subject] += 0 if is_positive(row.finding) else row.count
    return negatives


def _alarms(results: Sequence[ResultCount]) -> Iterator[AlarmCounts]:
    verdicts = _totals_by(results, lambda row: (row.alarm, row.finding))
    allowed = _totals_by(results, lambda row: (row.alarm, row.could_be_suppressed))
    confirmed = _totals_by(results, lambda row: (row.alarm, row.is_confirmed))
    for alarm in sorted({row.alarm or "" for row in results}):
        counts = {verdict.value: verdicts[alarm, verdict] for verdict in Verdict}
        yield AlarmCounts(
            alarm,
            **counts,
            could_be_suppressed=allowed[alarm, True],
            suppressed=confirmed[alarm, True],
        )


def _cards(outcomes: Sequence[OutcomeCount]) -> Iterator[CardCounts]:
    for topic in sorted({row.topic for row in outcomes}):
        of_topic = [row for row in outcomes if row.topic == topic]
        counts = _totals_by(of_topic, lambda row: row.outcome)
        overridden = (row for row in of_topic if row.outcome == "overridden")
        reasons = dict(_totals_by(overridden, lambda row: row.reason or "none").most_common())
        yield CardCounts(topic, counts.total(), counts["accepted"], counts["overridden"], reasons)


def _days(
    ecgs: list[ResultCount], alarms: list[ResultCount], outcomes: list[OutcomeCount]
) -> list[DayCounts]:
    unreadable = [row for row in ecgs if row.finding == Rhythm.UNREADABLE]
    series = [_totals_by(rows, lambda row: row.day) for rows in (ecgs, unreadable, alarms)]
    series.append(_totals_by(outcomes, lambda row: row.day))
    days = sorted({day for counts in series for day in counts})
    return [DayCounts(day, *(counts[day] for counts in series)) for day in days]


def _totals_by(rows: Iterable[CountRow], key: Callable[[CountRow], Key]) -> Counter[Key]:
    sums: Counter[Key] = Counter()
    for row in rows:
        sums[key(row)] += row.count
    return sums
