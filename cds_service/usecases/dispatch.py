"""How a process gets its jobs run and learns that they are done, with or without a broker.

The database is the record of work. Everything here only shortens the wait: a job whose wake-up is
lost is found by the next poll of a `Runner`.
"""

import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

import sqlalchemy as sa

from cds_service.background import Loop, attempt
from cds_service.domain.errors import BacklogFullError, UnavailableError
from cds_service.domain.jobs import Lane, Queue
from cds_service.store import audit, jobs
from cds_service.usecases import cleanup, work
from cds_service.usecases.context import AppContext
from cds_service.webhooks.sender import OutboxSender, Send
from inference.signal.recording import Recording

T = TypeVar("T")

THREADS = 4
POLL_S = 0.1  # how often a waiting request asks the database, in case no notification comes
BATCHING_S = 0.05  # the least time between two wake-ups for strips
BACKLOG_BATCHING_S = 0.5  # the same behind a backlog, when the runners are awake anyway
RECOUNT_S = 1.0

# Without a broker each of these groups has a thread, so that a long file holds up no strip.
ALL_LANES = ([Lane.ALARM], [Lane.AWAITED, Lane.STRIP], [Lane.FILE, Lane.REANALYSIS])
ALARM_LANES = ([Lane.ALARM],)
UNATTENDED_LANES = ([Lane.STRIP], [Lane.FILE])


class Dispatcher:
    """Runs jobs in this process if it has no broker (it is then `embedded`), or else wakes workers.

    It also owns the process's housekeeping: sealing the audit trail, sweeping and the outbox.
    No thread runs until `start` is called. `lane_groups` are the lanes that it runs if embedded.
    Only `serve` passes `send_report`, since rendering a report would delay a listener's alarms.
    """

    def __init__(
        self,
        app: AppContext,
        lane_groups: Sequence[Sequence[Lane]] = ALL_LANES,
        send_report: Send | None = None,
    ) -> None:
        self._app = app
        self.embedded = app.settings.broker_url is None
        self._pools = {queue: ThreadPoolExecutor(THREADS, queue) for queue in Queue}
        self._request_pool = ThreadPoolExecutor(THREADS, "request")
        # More analyses at once would be no quicker, and would slow the alarms beside them.
        self._analysis_slots = threading.Semaphore(THREADS)
        self._waiters: dict[threading.Event, Collection[str]] = {}
        self._backlog, self._recount_at = 0, 0.0

        self._publish: Callable[[Queue], None] | None = None
        self._runners: dict[Lane, work.Runner] = {}
        if self.embedded:
            for lanes in lane_groups:
                runner = work.Runner(app, lanes, on_ended=self._notify_waiters)
                self._runners |= dict.fromkeys(lanes, runner)
        else:
            from cds_service.usecases.tasks import publisher

            self._publish = publisher(app.settings)

        self._strips_waiting = threading.Event()
        self._strip_loop = Loop("strips", self._send_strip_wake_up, pause_s=None)
        self._listen_loop = Loop("listen", self._listen)
        self._background: list[Loop | work.Runner | OutboxSender] = [
            self._strip_loop,
            Loop("seal", partial(audit.seal_all, app.database)),
            Loop("sweep scratch", partial(cleanup.sweep_scratch, app)),
            Loop("sweep blobs", partial(cleanup.sweep_blobs_if_free, app)),
            OutboxSender(app.database, send_report),
            *([] if app.database.is_sqlite else [self._listen_loop]),
            *dict.fromkeys(self._runners.values()),
        ]

    def start(self) -> None:
        """Start the background threads, after loading the models if this process runs alarms."""
        if Lane.ALARM in self._runners:
            self._app.warm_up()
        for task in self._background:
            task.start()

    def stop(self) -> None:
        """Take no more jobs, wait for the running ones, and let the background threads end."""
        for task in self._background:
            task.stop()

    def wake(self, job_id: str, lane: Lane, recording: Recording | None = None) -> None:
        """Have a committed job run. This never blocks.

        Passing the job's `recording` saves reading it again, if the job runs in this process.
        """

        def run_here() -> None:
            work.run_job(self._app, job_id, recording)
            self._notify_waiters(job_id)

        queue = Queue.ALARMS if lane is Lane.ALARM else Queue.ECG
        if lane is Lane.STRIP:
            self.wake_for_strips()
        elif self._publish:
            self._pools[queue].submit(attempt, partial(self._publish, queue))
        elif lane is Lane.FILE:
            self._runners[lane].wake()
        else:
            self._pools[queue].submit(attempt, run_here)

    def start_claimed(self, job: work.Job) -> None:
        """Run an alarm's job that this process claimed as it stored it. This never blocks."""

        def run() -> None:
            work.run_claimed(self._app, [job])
            self._notify_waiters(job.id)

        self._pools[Queue.ALARMS].submit(attempt, run)

    def wake_for_strips(self) -> None:
        """Have the strips that have been committed run, in batches. This never blocks."""
        self._strips_waiting.set()
        self._strip_loop.wake()

    def run_awaited(
        self, store: Callable[[bool], tuple[T, Sequence[work.Job]]], deadline: float
    ) -> T:
        """Store an ECG that a request waits for, and have it analysed by the quickest route.

        `store(claim)` commits the ECG and its job, and returns a result and the jobs that it added.
        With a broker, a worker is woken. Without one, the job is claimed as it is stored and runs
        in the calling thread, which saves a transaction.
        """
        if not self.embedded:
            result, added = store(False)
            for job in added:
                self.wake(job.id, Lane.AWAITED)
            return result
        with self._analysis_slot(deadline):
            result, added = store(True)
            work.run_claimed(self._app, added)
            return result

    def run_in_background(self, action: Callable[[], None]) -> Future[None]:
        """Start work that a request may stop waiting for. It does not queue behind jobs."""
        return self._request_pool.submit(action)

    def wait(self, job_ids: Collection[str], deadline: float) -> bool:
        """Wait for some jobs to end. Return False if `time.monotonic()` reaches the deadline."""
        return self._wait_until(lambda db: not jobs.any_pending(db, job_ids), job_ids, deadline)

    def wait_for_result(
        self, job_id: str, read: Callable[[sa.Connection], T | None], deadline: float
    ) -> T | None:
        """Return what `read` finds of a job's result, or None if the job or the time ends first."""
        result = None

        def is_over(db: sa.Connection) -> bool:
            nonlocal result
            result = read(db)
            return result is not None or not jobs.any_pending(db, [job_id])

        self._wait_until(is_over, [job_id], deadline)
        return result

    def _wait_until(
        self, is_over: Callable[[sa.Connection], bool], job_ids: Collection[str], deadline: float
    ) -> bool:
        job_ended = threading.Event()
        self._waiters[job_ended] = job_ids
        try:
            while True:
                job_ended.clear()
                with self._app.database.reading() as db:
                    if is_over(db):
                        return True
                if (left_s := deadline - time.monotonic()) <= 0:
                    return False
                job_ended.wait(min(POLL_S, left_s))
        finally:
            del self._waiters[job_ended]

    def check_backlog(self) -> None:
        """Refuse new ECGs while the backlog is full. It is counted at most once a second."""
        if time.monotonic() >= self._recount_at:
            self._recount_at = time.monotonic() + RECOUNT_S
            with self._app.database.reading() as db:
                self._backlog = jobs.waiting_ecgs(db)
        if self._backlog >= self._app.settings.max_backlog:
            raise BacklogFullError("Too many ECGs are waiting for analysis. Nothing was stored")

    @contextmanager
    def _analysis_slot(self, deadline: float) -> Iterator[None]:
        if not self._analysis_slots.acquire(timeout=max(deadline - time.monotonic(), 0)):
            raise UnavailableError("Too many ECGs are in progress. This one was not stored")
        try:
            yield
        finally:
            self._analysis_slots.release()

    def _send_strip_wake_up(self) -> None:
        """Send one wake-up for all the strips since the last, which lets them form batches."""
        if self._strips_waiting.is_set():
            self._strips_waiting.clear()
            if self._publish:
                self._publish(Queue.ECG)
            else:
                self._runners[Lane.STRIP].wake()
            time.sleep(BACKLOG_BATCHING_S if self._backlog > jobs.BATCH else BATCHING_S)

    def _listen(self) -> None:
        """Pass on PostgreSQL's notifications of the jobs that other processes have ended."""
        database, is_stopped = self._app.database, self._listen_loop.is_stopped
        for job_id in database.notifications(jobs.FINISHED_CHANNEL, until=is_stopped):
            self._notify_waiters(job_id)

    def _notify_waiters(self, job_id: str) -> None:
        for job_ended, job_ids in self._waiters.copy().items():
            if job_id in job_ids:
                job_ended.set()
