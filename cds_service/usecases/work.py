"""Use cases: run and retry jobs. The same code runs in a Celery worker and inside `serve`."""

import logging
import threading
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

import sqlalchemy as sa

from cds_service.background import PAUSE_S, Loop
from cds_service.domain.assessments import Analysis
from cds_service.domain.errors import SetupError
from cds_service.domain.jobs import JobState, Lane, Queue, StoredJob
from cds_service.domain.patients import Chart
from cds_service.settings import Settings
from cds_service.store import analyses, audit, blobs, ecgs, jobs, patients, webhooks
from cds_service.store.database import Database, batched, is_refused_write
from cds_service.usecases.assessing import assess, assess_alarm
from cds_service.usecases.changes import announce_if_urgent
from cds_service.usecases.context import AppContext
from cds_service.usecases.over_reads import keep_after_amendment, keep_after_reanalysis
from cds_service.usecases.reanalysis import compare_with_earlier, job_id_of
from cds_service.usecases.registry import ActiveModels
from cds_service.usecases.waveforms import in_observation, opened
from inference.alarms.alarm import Limits, Triage
from inference.alarms.evidence import HISTORY_S, align_ends
from inference.alarms.triage import triage
from inference.analysis import analyze_for_chart
from inference.interpretation import Interpretation, Rhythm
from inference.models import ModelSet
from inference.signal.recording import Recording, RecordingError

AGENT = "service"
RETRY_AFTER = timedelta(seconds=1)
ALARM_POLL_S = 0.2
AWAITED_POLL_S = 0.02  # the processor time after which a batch looks for an awaited job

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Job:
    """A claimed job. `recording` is set if the samples have been read already."""

    id: str
    active: ActiveModels
    stored: ecgs.StoredEcg
    recording: Recording | None = None


class Runner:
    """Polls the database for the jobs of some lanes, so that work goes on without any wake-up.

    It works on one claim at a time, so a job that kills the process costs no other job an attempt.
    """

    def __init__(
        self,
        app: AppContext,
        lanes: Sequence[Lane],
        *,
        is_stopping: Callable[[], bool] = lambda: False,
        on_ended: Callable[[str], None] = lambda _job_id: None,
    ) -> None:
        self._app, self._lanes = app, lanes
        self._is_stopping, self._on_ended = is_stopping, on_ended
        self._busy = threading.Lock()
        self._loop = Loop("runner", self.drain, ALARM_POLL_S if Lane.ALARM in lanes else PAUSE_S)

    def start(self) -> None:
        self._loop.start()

    def wake(self) -> None:
        self._loop.wake()

    def stop(self) -> None:
        """Take no more jobs, and wait for the running ones."""
        self._loop.stop()
        with self._busy:
            pass

    def drain(self) -> None:
        """Run jobs in the calling thread until none is free."""
        with self._busy:
            while not (self._loop.is_stopped() or self._is_stopping()):
                if not (ended := run_next(self._app, self._lanes)):
                    return
                for job_id in ended:
                    self._on_ended(job_id)


def run_job(app: AppContext, job_id: str, recording: Recording | None = None) -> None:
    """Run a job unless it is finished or someone else has it. Duplicate calls are harmless."""
    with app.database.writing() as db:
        claimed = _claim(app, db, [job_id], recording)
    run_claimed(app, claimed)


def run_next(app: AppContext, lanes: Sequence[Lane]) -> Sequence[str]:
    """Run the next job or batch of these lanes, and return the ids."""
    with app.database.reading() as db:  # Most polls find nothing, and need no write lock.
        if not jobs.any_free(db, lanes):
            return []
    with app.database.writing() as db:
        job_ids = jobs.next_up(db, lanes)
        claimed = _claim(app, db, job_ids)
    run_claimed(app, _prefetched(app.database, claimed) if len(claimed) > 1 else claimed)
    return job_ids


def run_claimed(app: AppContext, claimed: Sequence[Job]) -> None:
    """Analyse some ECGs, and commit their assessments together."""
    unfinished = {job.id for job in claimed}
    keep_leases = _lease_keeper(app, unfinished)
    findings, refused_by_storage = [], set()
    polled_at = time.thread_time()
    for position, job in enumerate(claimed):
        try:
            if position and time.thread_time() - polled_at > AWAITED_POLL_S:
                # A request need not wait for a whole batch. While some do, each turn has a poll.
                polled_at = polled_at if run_next(app, [Lane.AWAITED]) else time.thread_time()
            keep_leases()
            finding = analyze_stored(
                app.database,
                app.settings,
                job.stored,
                job.active.models,
                job.recording,
                keep_leases,
                app.triage_process.triage,
            )
            findings.append((job, finding))
        except Exception as error:
            log.exception("An attempt at job %s failed", job.id)
            if is_refused_write(error):
                refused_by_storage.add(job.id)
    try:
        if findings:
            with app.database.writing() as db:
                store_results(db, findings)
            unfinished -= {job.id for job, _ in findings}
    except Exception as error:
        log.exception("The results of %s were not stored", ", ".join(sorted(unfinished)))
        if is_refused_write(error):
            refused_by_storage |= {job.id for job, _ in findings}
    if unfinished:
        with app.database.writing() as db:
            jobs.lease(db, unfinished, RETRY_AFTER)
            jobs.return_attempt(db, refused_by_storage)  # A full disk does not count as a try.


def analyze_stored(
    database: Database,
    settings: Settings,
    stored: ecgs.StoredEcg,
    models: ModelSet,
    recording: Recording | None = None,
    heartbeat: Callable[..., None] = lambda *_: None,
    judge: Callable[[Recording, str, Limits, ModelSet], Triage] = triage,
) -> Interpretation | Triage:
    """Analyse a stored ECG or alarm, and store nothing. Jobs and audit replay both call this.

    `recording` saves reading the samples again. `heartbeat` is called often during long work.
    """
    if stored.files and recording is None:
        with opened(database, settings, stored, heartbeat) as source:
            try:
                return analyze_for_chart(source, models, heartbeat)
            except RecordingError as error:  # Damage in the middle of a file shows only now.
                return Interpretation(Rhythm.UNREADABLE, float(source.duration_s), str(error))
    if alarm := stored.ecg.alarm:
        # `in_observation` aligns the channels itself. Doing it twice could change their lengths.
        history = (
            align_ends(recording, HISTORY_S) if recording else in_observation(database, stored)
        )
        return judge(history, alarm.name, alarm.limits, models)
    recording = recording or in_observation(database, stored)
    return analyze_for_chart(recording, models, heartbeat)


def try_analysis(recording: Recording, active: ActiveModels) -> Interpretation | None:
    """Analyse an ECG that has no job yet. A failure is left for its job to repeat and to log."""
    try:
        return analyze_for_chart(recording, active.models)
    except Exception:
        return None


def store_results(
    db: sa.Connection, findings: Sequence[tuple[Job, Interpretation | Triage]]
) -> None:
    """Store each job's result and its assessment, unless the job has a result already."""
    without_result = jobs.finish(db, [job.id for job, _ in findings], JobState.DONE)
    findings = [(job, finding) for job, finding in findings if job.id in without_result]
    inputs = [job.stored for job, _ in findings]
    # A withdrawal or a review comes wholly before or after. An alarm waits for neither.
    readings = [stored for stored in inputs if not stored.ecg.alarm]
    patients.lock(db, *{stored.patient for stored in readings})
    history = jobs.of_ecgs(db, {stored.ecg.id for stored in inputs})
    charts = patients.charts_of(db, {stored.patient for stored in inputs})
    corrected = ecgs.hashes_of_corrections(db, [each.ecg.id for each in readings])
    for site in {stored.patient.site for stored in readings}:
        webhooks.ever_set(db, site)  # It is read once. Doing so now saves splitting the batch.
    with batched(db) if len(readings) > 1 else nullcontext():
        for job, finding in findings:
            ecg_id, chart = job.stored.ecg.id, charts[job.stored.patient]
            _store(db, job, finding, chart, history[ecg_id], corrected[ecg_id])


def finish_reanalysis(app: AppContext, site: str | None) -> int:
    """Run jobs in this thread until no reanalysis is pending, and return how many have failed.

    Other ECGs that wait are analysed first. Leases make it safe for `serve` to work alongside.
    """
    database = app.database
    while True:
        with database.reading() as db:
            if not jobs.count_reanalyses(db, JobState.PENDING, site, limit=1):
                failed = jobs.count_reanalyses(db, JobState.FAILED, site)
                break
        if not run_next(app, Queue.ECG.lanes):
            time.sleep(PAUSE_S)  # Another process holds the remaining jobs.
    audit.seal_all(database)
    return failed


def backlog(database: Database, state: JobState) -> dict[Lane, tuple[int, datetime]]:
    """Return the number of jobs in a state, and the time of the oldest, for each lane with any."""
    with database.reading() as db:
        return jobs.count_by_lane(db, state)


def results_since(database: Database, site: str, since: datetime) -> dict[str, int]:
    """Count a site's recent analyses by their rhythm or verdict."""
    with database.reading() as db:
        return jobs.results_since(db, site, since)


def failed_jobs(database: Database, site: str) -> Sequence[jobs.FailedJob]:
    with database.reading() as db:
        return jobs.failures(db, site)


def retry_failed(database: Database, agent: str, site: str, ecg_ids: Collection[str] | None) -> int:
    """Give the failed jobs of some ECGs, or of all at a site, new attempts. Return how many."""
    with database.writing() as db:
        failures = jobs.failures(db, site)
        chosen = [job for job in failures if ecg_ids is None or job.ecg_id in ecg_ids]
        if unknown := set(ecg_ids or ()) - {job.ecg_id for job in chosen}:
            raise SetupError(f"Site {site!r} has no failed analysis of {min(unknown)!r}.")
        for job in chosen:
            stored = ecgs.find(db, job.ecg_id)
            assert stored
            jobs.reopen(db, job.job_id)
            jobs.leave_unattended(db, job.job_id)  # Whoever sent the ECG has stopped waiting.
            audit.record(db, agent, audit.Action.RETRY, stored.patient, f"Observation/{job.ecg_id}")
    return len(chosen)


def _claim(
    app: AppContext,
    db: sa.Connection,
    job_ids: Collection[str],
    recording: Recording | None = None,
) -> list[Job]:
    taken = jobs.claim(db, job_ids)
    found = ecgs.find_all(db, taken.values())
    inputs = {job_id: found[taken[job_id]] for job_id in job_ids if job_id in taken}
    sites = {stored.patient.site for stored in inputs.values()}
    active_by_site = {site: app.registry.at(db, site) for site in sites}
    return [
        Job(claimed_id, active_by_site[ecg.patient.site], ecg, recording)
        for claimed_id, ecg in inputs.items()
    ]


def _prefetched(database: Database, batch: Sequence[Job]) -> list[Job]:
    """Read a batch's Observations in one query. A large one is left until its turn."""
    with database.reading() as db:
        found = blobs.get_small(db, [job.stored.observation for job in batch])
    return [
        replace(job, stored=replace(job.stored, prefetched=found.get(job.stored.observation)))
        for job in batch
    ]


def _store(
    db: sa.Connection,
    job: Job,
    finding: Interpretation | Triage,
    chart: Chart,
    its_jobs: Sequence[StoredJob],
    corrected_hashes: Collection[str],
) -> None:
    """Store a job's analysis and its assessment, and queue any webhook."""
    active, stored = job.active, job.stored
    patient, digest = stored.patient, active.models.digest
    same_findings_as, is_first = None, len(its_jobs) <= 1
    if isinstance(finding, Triage):
        analyses.add(db, verdict := Analysis(job.id, stored.ecg, digest, finding))
        assess_alarm(db, AGENT, verdict, patient, chart, is_first=is_first)
    else:
        analyses.add(db, reading := Analysis(job.id, stored.ecg, digest, finding))
        assessment = assess(db, active.network, AGENT, reading, patient, chart, is_first=is_first)
        if is_first:
            amended = ecgs.amended_with(db, chart.identities_of(patient), corrected_hashes)
            report = keep_after_amendment(db, active.network, AGENT, amended, reading)
        else:
            report = keep_after_reanalysis(db, active.network, reading)
        assessment = report.assessment if report else assessment
        comparison = compare_with_earlier(db, assessment, [] if is_first else its_jobs)
        same_findings_as = comparison.same_findings_as
        # The webhooks have been told that an amended ECG is withdrawn, so its successor is news.
        is_wanted = not stored.is_backload and (is_first or not assessment.finding.signature)
        is_unattended = any(each.is_unattended for each in its_jobs if each.id == job.id)
        if comparison.may_be_announced and is_wanted and is_unattended:
            announce_if_urgent(db, active.network, AGENT, patient, chart, assessment)
    derived_id = job_id_of(stored.ecg, digest)
    if same_findings_as or derived_id != job.id:
        ran_as = None if derived_id == job.id else derived_id
        jobs.note_result(db, job.id, ran_as=ran_as, same_findings_as=same_findings_as)


def _lease_keeper(app: AppContext, job_ids: Collection[str]) -> Callable[..., None]:
    """Return a function that renews some jobs' leases whenever a quarter of the time has passed."""
    renewed_at = time.monotonic()

    def keep_leases(_fraction_done: float = 0.0) -> None:
        nonlocal renewed_at
        if time.monotonic() - renewed_at > jobs.LEASE.total_seconds() / 4:
            with app.database.writing() as db:
                jobs.lease(db, job_ids, jobs.LEASE)
            renewed_at = time.monotonic()

    return keep_leases
