"""The job queue, its statistics, and the asynchronous requests that poll for results.

A worker claims a job for a lease, and any other may take it when that runs out.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

import sqlalchemy as sa

from cds_service.domain import derive_id, now
from cds_service.domain.jobs import JobState, Lane, StoredJob
from cds_service.domain.patients import Patient
from cds_service.store import patients as patient_store
from cds_service.store import prepared
from cds_service.store.database import insert_new
from cds_service.store.ecgs import withdrawal_reason
from cds_service.store.tables import analyses, ecgs, jobs, patients, promises

LEASE = timedelta(seconds=10)
MAX_ATTEMPTS = 4
BATCH = 16
FINISHED_CHANNEL = "ecg_cds_job_finished"

_THE_JOBS = jobs.c.id.in_(sa.bindparam("ids", expanding=True))
_FREE = (jobs.c.state == JobState.PENDING) & (jobs.c.leased_until <= sa.bindparam("now"))
_NEXT = (
    sa.select(*jobs.c["id", "lane", "attempts"])
    .where(_FREE, jobs.c.lane.between(sa.bindparam("first"), sa.bindparam("last")))
    .order_by(jobs.c.lane, jobs.c.leased_until)
    .limit(1)
)
_TAKE_NEXT = _NEXT.with_for_update(skip_locked=True, key_share=True)
_TAKE_UNTRIED = _TAKE_NEXT.where(jobs.c.attempts == 0).limit(BATCH)
_CLAIM = (
    jobs.update()
    .where(_THE_JOBS, _FREE)
    .values(attempts=jobs.c.attempts + 1, leased_until=sa.bindparam("until"))
    .returning(*jobs.c["id", "ecg_id", "attempts"])
)
_FINISH = (
    jobs.update()
    .where(_THE_JOBS, jobs.c.state != JobState.DONE)
    .values(state=sa.bindparam("outcome"))
    .returning(jobs.c.id, jobs.c.lane)
)
_NOTIFY = sa.select(sa.func.pg_notify(FINISHED_CHANNEL, sa.bindparam("id", type_=sa.Text)))
_ANY_PENDING = sa.select(sa.exists().where(_THE_JOBS, jobs.c.state == JobState.PENDING))
_LATER = jobs.alias("later")
_UNFINISHED = (
    sa.select(jobs.c.ecg_id, jobs.c.state)
    .join_from(jobs, ecgs)
    .where(ecgs.c.patient_id.in_(sa.bindparam("patient_ids", expanding=True)))
    .where(jobs.c.state.in_([JobState.PENDING, JobState.FAILED]), ecgs.c.alarm.is_(None))
    .where(withdrawal_reason(ecgs.c.id).is_(None))
    .where(
        ~sa.exists().where(_LATER.c.ecg_id == ecgs.c.id, _LATER.c.created_at > jobs.c.created_at)
    )
    # An ECG that only waits for reanalysis has a result to show meanwhile.
    .where((jobs.c.lane != Lane.REANALYSIS) | ~sa.exists().where(analyses.c.ecg_id == ecgs.c.id))
)
_OF_ECGS = (
    sa.select(*jobs.c["ecg_id", "id", "state", "ran_as", "same_findings_as", "unattended"])
    .where(jobs.c.ecg_id.in_(sa.bindparam("ecg_ids", expanding=True)))
    .order_by(jobs.c.created_at.desc())
)


@dataclass(frozen=True, slots=True)
class FailedJob:
    job_id: str
    ecg_id: str
    created_at: datetime


def add(
    db: sa.Connection,
    job_id: str,
    ecg_id: str,
    *,
    claimed: bool,
    unattended: bool = False,
    lane: Lane = Lane.STRIP,
) -> bool:
    """Add a job unless it exists. If `claimed`, the caller holds its first lease."""
    return insert_new(
        db,
        jobs,
        id=job_id,
        ecg_id=ecg_id,
        state=JobState.PENDING,
        attempts=int(claimed),
        unattended=unattended,
        lane=lane,
        leased_until=now() + LEASE * claimed,
        created_at=now(),
    )


def add_finished(db: sa.Connection, job_id: str, ecg_id: str, same_findings_as: str | None) -> None:
    """Add the job of an analysis that no worker made. Like a reanalysis, it is no new ECG's."""
    done = {"state": JobState.DONE, "attempts": 0, "lane": Lane.REANALYSIS}
    times = {"leased_until": now(), "created_at": now()}
    insert_new(
        db, jobs, id=job_id, ecg_id=ecg_id, same_findings_as=same_findings_as, **done, **times
    )


def any_free(db: sa.Connection, lanes: Sequence[Lane]) -> bool:
    """Say whether any job in these adjacent lanes is pending and not leased."""
    return prepared.first(db, _NEXT, _among(lanes)) is not None


def next_up(db: sa.Connection, lanes: Sequence[Lane]) -> Sequence[str]:
    """Lock the jobs to claim next in some adjacent lanes: one job, or a batch of strips.

    A batch has only first attempts, so a job that kills its worker costs the others one attempt.
    Reanalysis is not taken while any other ECG is free, even one in another runner's lane.
    """
    first = prepared.first(db, _TAKE_NEXT, _among(lanes))
    if first and first.lane == Lane.REANALYSIS and any_free(db, [Lane.AWAITED, Lane.FILE]):
        return []
    if first and first.lane == Lane.STRIP and not first.attempts:
        return prepared.scalars(db, _TAKE_UNTRIED, _among([Lane.STRIP]))
    return [first.id] if first else []


def claim(db: sa.Connection, job_ids: Collection[str]) -> dict[str, str]:
    """Claim the given jobs that are not leased, and return the id of each one's ECG.

    The attempt is counted before the work starts, so a job that kills its worker fails in the end.
    """
    taken = prepared.rows(db, _CLAIM, {"ids": list(job_ids), "now": now(), "until": now() + LEASE})
    if exhausted := [job.id for job in taken if job.attempts > MAX_ATTEMPTS]:
        finish(db, exhausted, JobState.FAILED)
    return {job.id: job.ecg_id for job in taken if job.id not in exhausted}


def lease(db: sa.Connection, job_ids: Collection[str], duration: timedelta) -> None:
    """Keep other workers from claiming some jobs for this long from now."""
    db.execute(jobs.update().where(jobs.c.id.in_(job_ids)).values(leased_until=now() + duration))


def return_attempt(db: sa.Connection, job_ids: Collection[str]) -> None:
    """Do not count the last attempt at some jobs, and let a lease pass before the next."""
    returned = {"attempts": jobs.c.attempts - 1, "leased_until": now() + LEASE}
    db.execute(jobs.update().where(jobs.c.id.in_(job_ids)).values(returned))


def finish(db: sa.Connection, job_ids: Collection[str], outcome: JobState) -> set[str]:
    """End the given jobs, and return the ids of those that were not done already."""
    ended = prepared.rows(db, _FINISH, {"ids": list(job_ids), "outcome": outcome})
    if db.dialect.name == "postgresql":
        for job in (row for row in ended if row.lane not in (Lane.STRIP, Lane.REANALYSIS)):
            prepared.rows(db, _NOTIFY, {"id": job.id})
    return {job.id for job in ended}


def promote(db: sa.Connection, job_id: str, lane: Lane) -> None:
    """Move an unfinished job to a more urgent lane, now that someone has asked for its result."""
    unfinished = jobs.c.id == job_id, jobs.c.state != JobState.DONE, jobs.c.lane > lane
    db.execute(jobs.update().where(*unfinished).values(lane=lane))


def note_result(
    db: sa.Connection, job_id: str, *, ran_as: str | None, same_findings_as: str | None
) -> None:
    """Record how a job's analysis relates to the others of its ECG: see `StoredJob`."""
    job = jobs.update().filter_by(id=job_id)
    db.execute(job.values(ran_as=ran_as, same_findings_as=same_findings_as))


def of_ecgs(db: sa.Connection, ecg_ids: Collection[str]) -> dict[str, list[StoredJob]]:
    """Return each ECG's jobs, the newest first."""
    found = defaultdict(list)
    for row in prepared.rows(db, _OF_ECGS, {"ecg_ids": list(ecg_ids)}):
        state = JobState(row.state)
        job = StoredJob(row.id, state, row.ran_as, row.same_findings_as, row.unattended)
        found[row.ecg_id].append(job)
    return found


def leave_unattended(db: sa.Connection, job_id: str) -> None:
    """Note that nobody waits for a job's result, so an urgent one goes to the webhooks."""
    db.execute(jobs.update().filter_by(id=job_id, state=JobState.PENDING).values(unattended=True))


def ecgs_of(db: sa.Connection, job_ids: Collection[str]) -> set[str]:
    return set(db.scalars(sa.select(jobs.c.ecg_id).where(jobs.c.id.in_(job_ids))))


def reopen(db: sa.Connection, job_id: str) -> None:
    """Give a failed job a fresh set of attempts."""
    failed = jobs.update().filter_by(id=job_id, state=JobState.FAILED)
    db.execute(failed.values(state=JobState.PENDING, attempts=0, leased_until=now()))


def any_pending(db: sa.Connection, job_ids: Collection[str]) -> bool:
    return any(prepared.scalars(db, _ANY_PENDING, {"ids": list(job_ids)}))


def not_done(db: sa.Connection, job_ids: Collection[str]) -> set[str]:
    """Return those of some jobs that are pending or have failed."""
    chosen = sa.select(jobs.c.id).where(_THE_JOBS, jobs.c.state != JobState.DONE)
    return set(db.scalars(chosen, {"ids": list(job_ids)}))


def unfinished(db: sa.Connection, identities: Sequence[Patient]) -> dict[str, JobState]:
    """Return the state of each of a patient's ECGs whose newest job has no result."""
    rows = db.execute(_UNFINISHED, {"patient_ids": [identity.id for identity in identities]})
    return {row.ecg_id: JobState(row.state) for row in rows}


def waiting_ecgs(db: sa.Connection) -> int:
    """Count the ECGs that wait for analysis. Reanalysis is left out: it holds up no new ECG."""
    waiting = jobs.c.state == JobState.PENDING, jobs.c.lane.between(Lane.AWAITED, Lane.FILE)
    return db.execute(sa.select(sa.func.count()).where(*waiting)).scalar_one()


def count_reanalyses(
    db: sa.Connection, state: JobState, site: str | None, limit: int | None = None
) -> int:
    """Count the reanalysis jobs in a state, of one site or of all, up to any limit."""
    chosen = sa.select(jobs.c.id).filter_by(state=state, lane=Lane.REANALYSIS)
    if site is not None:
        chosen = chosen.select_from(jobs.join(ecgs).join(patients)).where(patients.c.site == site)
    counting = sa.select(sa.func.count()).select_from(chosen.limit(limit).subquery())
    return db.execute(counting).scalar_one()


def count_by_lane(db: sa.Connection, state: JobState) -> dict[Lane, tuple[int, datetime]]:
    """Count the jobs in a state, and say when the oldest came."""
    tally = sa.select(jobs.c.lane, sa.func.count(), sa.func.min(jobs.c.created_at))
    rows = db.execute(tally.filter_by(state=state).group_by(jobs.c.lane))
    return {Lane(lane): (count, oldest) for lane, count, oldest in rows}


def results_since(db: sa.Connection, site: str, since: datetime) -> dict[str, int]:
    """Count a site's new analyses by their rhythm or verdict. Reanalysis is left out."""
    its_site = sa.select(patients.c.site).join_from(ecgs, patients)
    tally = sa.select(analyses.c.result, sa.func.count()).where(
        analyses.c.created_at >= since,
        its_site.where(ecgs.c.id == analyses.c.ecg_id).scalar_subquery() == site,
        ~sa.exists().where(jobs.c.id == analyses.c.id, jobs.c.lane == Lane.REANALYSIS),
    )
    return dict(db.execute(tally.group_by(analyses.c.result)).all())


def failures(db: sa.Connection, site: str) -> Sequence[FailedJob]:
    """Return a site's failed jobs, oldest first, unless a later job has analysed the ECG."""
    later = jobs.alias("later")
    is_replaced = sa.exists().where(
        later.c.ecg_id == ecgs.c.id,
        later.c.created_at > jobs.c.created_at,
        later.c.state == JobState.DONE,
    )
    failed = (
        sa.select(*jobs.c["id", "ecg_id", "created_at"])
        .select_from(jobs.join(ecgs).join(patients))
        .where(jobs.c.state == JobState.FAILED, patients.c.site == site, ~is_replaced)
    )
    return [FailedJob(*row) for row in db.execute(failed.order_by(jobs.c.created_at))]


def add_request(db: sa.Connection, agent: str, job_id: str, patient: Patient) -> str:
    """Store a request that came with `Prefer: respond-async`, and return its id."""
    request_id = derive_id(agent, job_id, patient.id)
    row = {"id": request_id, "agent": agent, "job_id": job_id, "patient_id": patient.id}
    insert_new(db, promises, **row, created_at=now())
    return request_id


def find_request(
    db: sa.Connection, site: str, agent: str, request_id: str
) -> tuple[str, Patient] | None:
    """Return an asynchronous request's job and patient, but only to the agent who made it."""
    row = db.execute(
        sa.select(promises.c.job_id, *patients.c["site", "system", "value"])
        .join_from(promises, patients)
        .where(promises.c.id == request_id, promises.c.agent == agent, patients.c.site == site)
    ).first()
    return (row.job_id, patient_store.from_row(row)) if row else None


def remove_request(db: sa.Connection, request_id: str) -> None:
    db.execute(promises.delete().filter_by(id=request_id))


def _among(lanes: Sequence[Lane]) -> dict[str, object]:
    return {"now": now(), "first": min(lanes), "last": max(lanes)}
