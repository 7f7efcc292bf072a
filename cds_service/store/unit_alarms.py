"""The index of each unit's alarms, its random sample for review, and its monitored beds.

A unit's report reads one range of an index. Its time therefore grows with that unit's alarms in
the period, and not with all that is stored.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from datetime import date, datetime
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa

from cds_service.domain import now
from cds_service.domain.ecgs import Ecg
from cds_service.store import ecgs as ecg_store
from cds_service.store.database import insert_new
from cds_service.store.paging import BATCH, Interval, one_of_many, within
from cds_service.store.tables import (
    analyses,
    assessments,
    bed_days,
    ecgs,
    purges,
    reviews,
    unindexed_alarms,
    unit_alarms,
)
from cds_service.store.worklist import COUNTED_UP_TO, OPEN_FOR

LEAST_SAMPLE = 50
"""A period's sample has at least this many alarms, or else all. It is our own choice."""

_MESSAGES_AT_ONCE = 5000

_ROW = unit_alarms.c
_IS_WITHDRAWN = ecg_store.withdrawal_reason(_ROW.ecg_id).is_not(None)


@dataclass(frozen=True, slots=True)
class Entry:
    """The first verdict on one message of an alarm, which is the one that its receiver got.

    Only an HL7 v2 alarm has a `bed` and an `alarm_id`. `objection` is the suppression policy's, and
    `was_allowed` says that the receiver was told that it may silence the alarm. `draw` is a random
    number from 0 to 1 for an alarm that began with a `false` verdict, and the sample for review is
    those with the lowest.
    """

    ecg_id: str
    assessment_id: str
    site: str
    unit: str
    bed: str | None
    patient_id: str
    alarm: str
    alarm_id: str | None
    is_follow_up: bool
    sounded_at: datetime
    verdict: str
    objection: str | None
    was_allowed: bool
    noisy_leads: Sequence[str]
    draw: float | None


def add(db: sa.Connection, entry: Entry) -> None:
    """Index a verdict, unless the message has one already."""
    insert_new(db, unit_alarms, **asdict(entry))


class IssuedVerdict(NamedTuple):
    ecg: Ecg
    assessment_id: str
    site: str
    patient_id: str
    verdict: str
    was_allowed: bool
    judged_at: datetime


def any_unindexed(db: sa.Connection) -> bool:
    return db.scalar(unindexed_alarms.select().limit(1)) is not None


def take_unindexed(db: sa.Connection) -> list[IssuedVerdict]:
    """Take a batch from the queue of verdicts that the upgrade from release 0.2.0 filled."""
    queued = unindexed_alarms.c.number
    first = sa.select(queued).limit(BATCH).with_for_update(skip_locked=True).correlate(None)
    numbers = db.scalars(unindexed_alarms.delete().where(queued.in_(first)).returning(queued)).all()
    facts = assessments.c["id", "site", "patient_id", "finding", "suppressed", "created_at"]
    rows = db.execute(
        sa.select(*facts, *ecg_store.COLUMNS)
        .select_from(assessments.join(analyses).join(ecgs))
        .where(one_of_many(db, assessments.c.number, numbers))
    )
    return [IssuedVerdict(ecg_store.from_row(row), *row[: len(facts)]) for row in rows]


def units(db: sa.Connection, site: str) -> list[str]:
    """Return the units that have sent an alarm. Each takes one step in an index."""
    following = sa.select(sa.func.min(_ROW.unit)).where(_ROW.site == site)
    found = [""]
    while unit := db.scalar(following.where(_ROW.unit > found[-1])):
        found.append(unit)
    return found[1:]


# What a report reads


class Message(NamedTuple):
    """An `Entry`, and what has become of it since.

    `truth` is the finding of its last review. `is_answered` says that it was reviewed in its turn,
    as one of the sample.
    """

    ecg_id: str
    assessment_id: str
    bed: str | None
    patient_id: str
    alarm: str
    alarm_id: str | None
    is_follow_up: bool
    sounded_at: datetime
    verdict: str
    objection: str | None
    was_allowed: bool
    noisy_leads: Sequence[str]
    draw: float | None
    is_answered: bool
    truth: str | None
    is_withdrawn: bool


def messages(
    db: sa.Connection, site: str, unit: str, period: Interval[datetime]
) -> Iterator[Message]:
    """Stream a unit's alarm messages in order of time."""
    truth = sa.select(reviews.c.truth).where(reviews.c.ecg_id == _ROW.ecg_id)
    derived = {
        "truth": truth.order_by(reviews.c.number.desc()).limit(1).scalar_subquery(),
        "is_withdrawn": _IS_WITHDRAWN,
    }
    order = _ROW["sounded_at", "is_follow_up", "ecg_id"]
    columns = (derived[name] if name in derived else _ROW[name] for name in Message._fields)
    of_unit = sa.select(*columns).where(_ROW.site == site, _ROW.unit == unit)
    of_unit = of_unit.order_by(*order).limit(_MESSAGES_AT_ONCE)
    following = of_unit.where(within(_ROW.sounded_at, [period]))
    while batch := list(map(Message._make, db.execute(following))):
        yield from batch
        last = batch[-1]
        following = of_unit.where(
            within(_ROW.sounded_at, [Interval(last.sounded_at, period.end)]),
            sa.tuple_(*order) > (last.sounded_at, last.is_follow_up, last.ecg_id),
        )


def add_bed_day(db: sa.Connection, site: str, unit: str, day: date, bed: str) -> None:
    insert_new(db, bed_days, site=site, unit=unit, day=day, bed=bed)


def monitored_beds(
    db: sa.Connection, site: str, unit: str, first: date, last: date
) -> dict[date, set[str]]:
    """Return the beds that sent waveforms, for each day on which any did."""
    rows = sa.select(*bed_days.c["day", "bed"]).filter_by(site=site, unit=unit)
    found = defaultdict(set)
    for day, bed in db.execute(rows.where(bed_days.c.day.between(first, last))):
        found[day].add(bed)
    return found


# The sample for review


@dataclass(frozen=True, slots=True)
class Sample:
    """A unit's alarms of a period whose draw is below `share`."""

    site: str
    unit: str
    share: float
    period: Interval[datetime]


def sample_of(
    db: sa.Connection, site: str, unit: str, share: float, period: Interval[datetime]
) -> Sample:
    """Return a period's sample, with a larger share if it needs one to reach `LEAST_SAMPLE`."""
    draws = sa.select(_ROW.draw).filter_by(site=site, unit=unit)
    draws = draws.where(_ROW.draw.is_not(None), within(_ROW.sounded_at, [period]))
    # A busy unit has enough, which this finds out without sorting all of its alarms.
    enough = draws.where(_ROW.is_answered.in_([False, True]), _ROW.draw < share)
    if share and db.scalar(enough.offset(LEAST_SAMPLE - 1).limit(1)) is None:
        first_left_out = db.scalar(draws.order_by(_ROW.draw).offset(LEAST_SAMPLE).limit(1))
        share = first_left_out or 1.0
    return Sample(site, unit, share, period)


@dataclass(frozen=True, slots=True)
class Drawn:
    """An alarm that has a draw."""

    ecg_id: str
    assessment_id: str
    unit: str
    draw: float


def find_drawn(db: sa.Connection, site: str, ecg_id: str) -> Drawn | None:
    drawn = sa.select(*_ROW[Drawn.__match_args__]).filter_by(site=site, ecg_id=ecg_id)
    row = db.execute(drawn.where(_ROW.draw.is_not(None))).first()
    return msgspec.convert(row, Drawn, from_attributes=True) if row else None


def count_unanswered(db: sa.Connection, sample: Sample) -> int:
    """Count the alarms that wait for review, up to `COUNTED_UP_TO`."""
    waiting = _unanswered(sample).limit(COUNTED_UP_TO).subquery()
    return db.execute(sa.select(sa.func.count()).select_from(waiting)).scalar_one()


def open_next(db: sa.Connection, sample: Sample, agent: str, after: float) -> str | None:
    """Return the id of the alarm with the next draw that no other reader has open, and hold it."""
    is_free = _ROW.open_until.is_(None) | (_ROW.open_until < now()) | (_ROW.opened_by == agent)
    following = _unanswered(sample).where(_ROW.draw > after, is_free).limit(1)
    ecg_id: str | None = db.scalar(following.with_for_update(skip_locked=True))
    if ecg_id:
        held = unit_alarms.update().values(opened_by=agent, open_until=now() + OPEN_FOR)
        db.execute(held.filter_by(ecg_id=ecg_id))
    return ecg_id


def mark_answered(db: sa.Connection, ecg_id: str, agent: str) -> None:
    """Count a review towards the sample, if `open_next` gave the alarm to this reader."""
    db.execute(
        unit_alarms.update().filter_by(ecg_id=ecg_id, opened_by=agent), {"is_answered": True}
    )


def _unanswered(sample: Sample) -> sa.Select[*tuple[Any, ...]]:
    """Select the alarms that wait for review and can still be shown, lowest draw first."""
    return (
        sa.select(_ROW.ecg_id)
        .filter_by(site=sample.site, unit=sample.unit, is_answered=False)
        .where(_ROW.draw < sample.share, within(_ROW.sounded_at, [sample.period]))
        .where(~_IS_WITHDRAWN, ~sa.exists().where(purges.c.ecg_id == _ROW.ecg_id))
        .order_by(_ROW.draw)
    )
