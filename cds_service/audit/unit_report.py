"""The report on a unit's alarms: what it would gain by turning suppression on, and at what risk.

It counts alarms, and not their messages. An alarm has the time, type and verdict of its first
message. It would be held back only if the policy had no objection to any of its messages.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Container, Iterable, Iterator
from dataclasses import astuple, dataclass, field
from datetime import date, datetime, time, timedelta, tzinfo
from itertools import groupby

import sqlalchemy as sa

from cds_service.audit.period_report import Rate, rate_of
from cds_service.domain import now
from cds_service.domain.dates import in_zone, read_day
from cds_service.domain.errors import NotFoundError, RequestError
from cds_service.settings import Settings
from cds_service.store import audit, monitors, patients, unit_alarms, verdicts
from cds_service.store.database import Database
from cds_service.store.paging import Interval
from cds_service.store.unit_alarms import Message
from cds_service.usecases.suppression import LOOK_BACK
from cds_service.usecases.unit_alarms import index_earlier_verdicts
from inference.alarms.alarm import Verdict

DEFAULT_DAYS = 30
FOLLOW_UP = "follow-up"
"""The objection to an alarm that would have been held back at first, and have sounded later."""


@dataclass(slots=True)
class Counts:
    """Some alarms by their verdict, and how far each `false` one got towards being silenced.

    `would_be_held_back` ignores the unit's switch. Those that `could_be_suppressed` had it on as
    well, and a receiver has confirmed that it `suppressed` some of these.
    """

    alarms: int = 0
    true: int = 0
    uncertain: int = 0
    false: int = 0
    would_be_held_back: int = 0
    could_be_suppressed: int = 0
    suppressed: int = 0


@dataclass(slots=True)
class Reviewed:
    """How many `false` verdicts were reviewed, and how many of those alarms were in fact true."""

    reviewed: int = 0
    proved_true: int = 0


@dataclass(slots=True)
class SampleCounts(Reviewed):
    """`miss_rate` is the share that proved true. It is None until one has been reviewed."""

    drawn: int = 0
    miss_rate: Rate | None = None


@dataclass(frozen=True, slots=True)
class TypeCounts:
    """`is_on` says whether the unit has suppression on for this type today."""

    alarm: str
    is_on: bool
    counts: Counts
    sample: SampleCounts


@dataclass(frozen=True, slots=True)
class BedCounts:
    """`noisy_leads` gives, for each lead, the alarms not judged true in which it was noisy."""

    bed: str
    days: int
    counts: Counts
    noisy_leads: dict[str, int]


@dataclass(frozen=True, slots=True)
class DayCounts:
    day: date
    beds: int
    counts: Counts


@dataclass(frozen=True, slots=True)
class UnitReport:
    """A unit's alarms on some days in the site's time zone, `first` and `last` included.

    A bed-day is a day on which a bed sent waveforms or an alarm. An alarm that names no bed counts
    its patient instead. The `bed_days_from_alarms` are known by an alarm alone. Quiet beds may then
    be missing, which makes the rate too high.

    `objections` says why the other `false` alarms would have sounded. `other_reviews` are of
    `false` verdicts that reviewers chose themselves, so they estimate nothing. `beds` has those
    with the most `false` alarms first. The `withdrawn` count nowhere else.
    """

    site: str
    unit: str
    first: date
    last: date
    counts: Counts
    withdrawn: int
    bed_days: int
    bed_days_from_alarms: int
    alarms_per_bed_day: float | None
    share_held_back: float | None
    objections: dict[str, int]
    sample_share: float
    sample: SampleCounts
    other_reviews: Reviewed
    types: list[TypeCounts]
    beds: list[BedCounts]
    noisy_leads: dict[str, int]
    days: list[DayCounts]


@dataclass(frozen=True, slots=True)
class Days:
    """Whole days in a site's time zone, `first` and `last` included."""

    first: date
    last: date
    zone: tzinfo | None

    @classmethod
    def read(cls, since: str | None, until: str | None, zone: tzinfo | None) -> "Days":
        """Read the filters `from` and `to`. By default they give the last `DEFAULT_DAYS`."""
        first = read_day(since, "from")
        last = read_day(until, "to") or max(first or date.min, now().astimezone(zone).date())
        if first and last < first:
            raise RequestError("must not be before the first day", "to")
        return cls(first or last - timedelta(DEFAULT_DAYS - 1), last, zone)

    def interval(self, margin: timedelta = timedelta()) -> Interval[datetime]:
        edges = self.first - margin, self.last + timedelta(1) + margin
        return Interval(*(in_zone(datetime.combine(day, time()), self.zone) for day in edges))


def units_of(database: Database, site: str) -> list[str]:
    """Return the units that have sent an alarm."""
    index_earlier_verdicts(database)
    with database.reading() as db:
        return unit_alarms.units(db, site)


def report_on(
    database: Database, settings: Settings, site: str, agent: str, unit: str, days: Days
) -> UnitReport:
    """Make and audit a unit's report. It names beds, and no patients."""
    first, last, known = days.first, days.last, units_of(database, site)
    with database.writing() as db:
        audit.record(db, agent, audit.Action.REPORT, site, f"Unit/{unit}?{first}/{last}")
    with database.reading() as db:
        monitored = unit_alarms.monitored_beds(db, site, unit, first, last)
        if not monitored and unit not in known:
            others = f"These have: {', '.join(known)}" if known else "No unit has yet"
            raise NotFoundError(f"Unit {unit!r} has sent no alarm to site {site!r}. {others}")
        sample = unit_alarms.sample_of(db, site, unit, settings.alarm_sample_share, days.interval())
        tally = _Tally(sample.share, monitored)
        # An alarm can begin before the period or go on after it, so its edges are read too.
        read = days.interval(margin=timedelta(1))
        confirmed_ids = set(db.scalars(verdicts.confirmed_ids(site, read.start)))
        alarms = _alarms(unit_alarms.messages(db, site, unit, read), confirmed_ids)
        for day, of_day in groupby(alarms, lambda alarm: alarm.day_in(days.zone)):
            if first <= day <= last:
                tally.add_day(day, of_day)
        return tally.report(db, site, unit, first, last)


# From messages to alarms


@dataclass(slots=True)
class _Alarm:
    """An alarm's first message, and what its follow-ups add. `truths` are of `false` verdicts."""

    first: Message
    heard_at: datetime
    objection: str | None
    was_allowed: bool
    is_confirmed: bool
    truths: tuple[str, ...] = ()

    @classmethod
    def of(cls, first: Message, is_confirmed: bool) -> "_Alarm":
        alarm = cls(first, first.sounded_at, first.objection, first.was_allowed, is_confirmed)
        alarm.add_review(first)
        return alarm

    def add_follow_up(self, message: Message, is_confirmed: bool) -> None:
        self.heard_at = message.sounded_at
        if not message.is_withdrawn:
            self.objection = self.objection or (message.objection and FOLLOW_UP)
            self.was_allowed &= message.was_allowed
            self.is_confirmed &= is_confirmed
            self.add_review(message)

    def add_review(self, message: Message) -> None:
        if message.truth and message.verdict == Verdict.FALSE:
            self.truths += (message.truth,)

    def day_in(self, zone: tzinfo | None) -> date:
        return self.first.sounded_at.astimezone(zone).date()


def _alarms(messages: Iterable[Message], confirmed_ids: Container[str]) -> Iterator[_Alarm]:
    """Join each follow-up to its alarm, and yield the alarms in order of time.

    Monitors reuse their ids, so every start is a new alarm. So is a follow-up to nothing recent.
    Only the alarms that may still go on are held in memory.
    """
    recent: deque[_Alarm] = deque()
    latest: dict[tuple[str, str], _Alarm] = {}
    for message in messages:
        ended_by = message.sounded_at - LOOK_BACK
        while recent and recent[0].heard_at < ended_by:
            ended = recent.popleft()
            if latest.get(key := _key_of(ended.first)) is ended:
                del latest[key]
            yield ended
        alarm = latest.get(key := _key_of(message))
        is_confirmed = message.assessment_id in confirmed_ids
        if alarm and message.is_follow_up and alarm.heard_at >= ended_by:
            alarm.add_follow_up(message, is_confirmed)
        else:
            latest[key] = _Alarm.of(message, is_confirmed)
            recent.append(latest[key])
    yield from recent


def _key_of(message: Message) -> tuple[str, str]:
    return message.bed or message.patient_id, message.alarm_id or message.alarm


# Counting


@dataclass(slots=True)
class _Tally:
    """Running counts. `answers` has the type, the finding and the patient of each in the sample."""

    sample_share: float
    monitored: dict[date, set[str]]
    withdrawn: int = 0
    by_type: dict[str, Counts] = field(default_factory=lambda: defaultdict(Counts))
    by_bed: dict[str, Counts] = field(default_factory=lambda: defaultdict(Counts))
    by_day: dict[date, Counts] = field(default_factory=lambda: defaultdict(Counts))
    days_from_alarms: Counter[str] = field(default_factory=Counter)
    beds_from_alarms: Counter[date] = field(default_factory=Counter)
    objections: Counter[str] = field(default_factory=Counter)
    leads: dict[str | None, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    drawn: Counter[str] = field(default_factory=Counter)
    answers: list[tuple[str, bool, str]] = field(default_factory=list)
    other_reviews: Reviewed = field(default_factory=Reviewed)

    def add_day(self, day: date, alarms: Iterable[_Alarm]) -> None:
        beds, without_bed = set(), set()
        for alarm in alarms:
            first = alarm.first
            if first.is_withdrawn:
                self.withdrawn += 1
                continue
            _count(alarm, self.by_day[day])
            _count(alarm, self.by_type[first.alarm])
            if first.bed:
                _count(alarm, self.by_bed[first.bed])
                beds.add(first.bed)
            else:
                without_bed.add(first.patient_id)
            # Fibrillation reads as noise too, so a true alarm says nothing about its leads.
            if first.noisy_leads and first.verdict != Verdict.TRUE:
                self.leads[first.bed].update(set(first.noisy_leads))
            if first.verdict == Verdict.FALSE:
                self._add_false(alarm)
        beds -= self.monitored.get(day, set())
        self.days_from_alarms.update(beds)
        self.beds_from_alarms[day] += len(beds) + len(without_bed)

    def _add_false(self, alarm: _Alarm) -> None:
        first = alarm.first
        if alarm.objection:
            self.objections[alarm.objection] += 1
        is_drawn = first.draw is not None and first.draw < self.sample_share
        self.drawn[first.alarm] += is_drawn
        if is_drawn and first.is_answered:
            self.answers.append((first.alarm, first.truth == Verdict.TRUE, first.patient_id))
        elif alarm.truths:
            self.other_reviews.reviewed += 1
            self.other_reviews.proved_true += Verdict.TRUE in alarm.truths

    def report(
        self, db: sa.Connection, site: str, unit: str, first: date, last: date
    ) -> UnitReport:
        person = patients.person_id_lookup(db)
        people = {key: person(patients.with_id(db, key)) for key in {a[2] for a in self.answers}}

        def sample_of(*names: str) -> SampleCounts:
            cases = [(is_true, people[key]) for name, is_true, key in self.answers if name in names]
            proved_true = sum(is_true for is_true, _ in cases)
            drawn = sum(self.drawn[name] for name in names)
            return SampleCounts(len(cases), proved_true, drawn, rate_of(cases))

        types = []
        for name, counts in sorted(self.by_type.items(), key=lambda pair: -pair[1].alarms):
            setting = monitors.unit_setting(db, site, unit, name)
            is_on = bool(setting and setting.suppress)
            types.append(TypeCounts(name, is_on, counts, sample_of(name)))
        days_of = Counter(bed for beds in self.monitored.values() for bed in beds)
        days_of += self.days_from_alarms
        beds = [
            BedCounts(bed, days, self.by_bed[bed], _most_first(self.leads[bed]))
            for bed, days in sorted(days_of.items())
        ]
        beds_on = Counter({day: len(beds) for day, beds in self.monitored.items()})
        beds_on += self.beds_from_alarms
        total = Counts(*map(sum, zip(*map(astuple, self.by_type.values()), strict=True)))
        return UnitReport(
            site,
            unit,
            first,
            last,
            total,
            self.withdrawn,
            bed_days=beds_on.total(),
            bed_days_from_alarms=self.beds_from_alarms.total(),
            alarms_per_bed_day=total.alarms / beds_on.total() if beds_on else None,
            share_held_back=total.would_be_held_back / total.alarms if total.alarms else None,
            objections=_most_first(self.objections),
            sample_share=self.sample_share,
            sample=sample_of(*self.by_type),
            other_reviews=self.other_reviews,
            types=types,
            beds=sorted(beds, key=lambda each: (-each.counts.false, -each.counts.alarms)),
            noisy_leads=_most_first(sum(self.leads.values(), Counter[str]())),
            days=[DayCounts(day, n, self.by_day[day]) for day, n in sorted(beds_on.items())],
        )


def _count(alarm: _Alarm, counts: Counts) -> None:
    counts.alarms += 1
    if alarm.first.verdict == Verdict.TRUE:
        counts.true += 1
    elif alarm.first.verdict == Verdict.UNCERTAIN:
        counts.uncertain += 1
    else:
        counts.false += 1
        counts.would_be_held_back += not alarm.objection
        counts.could_be_suppressed += alarm.was_allowed
        counts.suppressed += alarm.is_confirmed


def _most_first(counts: Counter[str]) -> dict[str, int]:
    return dict(sorted(counts.items(), key=lambda pair: (-pair[1], pair[0])))
