"""Use cases: store the ECG files that a feed delivers, which is a folder, DICOM or HL7 v2.

Nobody waits for these results, so an urgent one goes to the webhooks, unless it is a back-load.
"""

import math
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial

from cds_service.background import attempt
from cds_service.domain import now
from cds_service.domain.ecgs import Submission
from cds_service.domain.errors import (
    TRANSIENT,
    BacklogFullError,
    RequestError,
    UnavailableError,
    UnusableError,
)
from cds_service.domain.patients import ChartUpdate
from cds_service.store import audit, blobs, deadlines, jobs, patients, webhooks
from cds_service.store.database import storage_failure
from cds_service.usecases import cleanup, corrections, file_ingest, ingest, work
from cds_service.usecases.callers import RequestContext
from cds_service.usecases.context import AppContext
from cds_service.usecases.file_ingest import Stated
from cds_service.usecases.reanalysis import ANNOUNCE_WITHIN
from cds_service.webhooks.sender import TIMEOUT_S

# An ECG that is older than this when it arrives is a back-load. The limits are our own choices.
FRESH_ON_A_FEED = ANNOUNCE_WITHIN
FRESH_IN_AN_ARCHIVE = timedelta(days=1)
# A larger file is stored a part at a time, so that other writers need not wait for it.
MAX_BYTES_AT_ONCE = 2 * blobs.PART_BYTES

_POLL_S = 0.05


def dated(submission: Submission, fresh_for: timedelta, if_undated: datetime | None) -> Submission:
    """Mark an old ECG as a back-load. One with no date counts as taken at `if_undated`, or old."""
    taken = submission.effective.instant if submission.effective else if_undated
    return replace(submission, is_backload=taken is None or now() - taken > fresh_for)


@contextmanager
def outages_named() -> Iterator[None]:
    """Turn a failure of the database or its disk into an `UnavailableError` that names it."""
    try:
        yield
    except Exception as error:
        if failure := storage_failure(error):
            raise UnavailableError(failure) from error
        raise


@contextmanager
def sender_waiting(app: AppContext) -> Iterator[None]:
    """Limit each wait for the database, so that a sender gets its answer in an outage too."""
    with outages_named(), deadlines.each_wait(app.settings.wait_s):
        yield


def store_sent(ctx: RequestContext, submission: Submission) -> None:
    """Commit an ECG that a sender has just delivered, and have it assessed."""
    if submission.origin and submission.origin.is_cut_short:
        raise UnusableError("The file is shorter than its header declares. Send all of it")
    ctx.dispatcher.check_backlog()
    submission = dated(submission, FRESH_ON_A_FEED, now())
    ingest.assess_later(ctx, submission, ChartUpdate(), unattended=True)


def store_sent_file(ctx: RequestContext, content: bytes, stated: Stated, name: str) -> None:
    """Read a file of any size, and do as `store_sent` does. Errors call the file `name`."""
    if len(content) <= MAX_BYTES_AT_ONCE:
        store_sent(ctx, file_ingest.read_content(ctx, content, stated, name))
        return
    with cleanup.upload_folder(ctx.app) as folder:
        (folder / name).write_bytes(content)
        store_sent(ctx, file_ingest.read_folder(ctx, folder, stated))


# Imports


def room_for_import(ctx: RequestContext) -> float:
    """Return how many ECGs an import may queue for the workers, or raise `BacklogFullError`.

    Half of the backlog is left free, so that the service need not refuse a live sender.
    """
    if ctx.dispatcher.embedded:
        return math.inf
    with ctx.app.database.reading() as db:
        room = math.ceil(ctx.app.settings.max_backlog / 2) - jobs.waiting_ecgs(db)
    if room <= 0:
        raise BacklogFullError("The workers have a backlog of ECGs")
    return room


def store_batch(
    ctx: RequestContext, submissions: Sequence[Submission], *, leave_long: bool
) -> list[ingest.IntakeResult | RequestError]:
    """Commit some ECGs together, and return what became of each. A refused one stops no other.

    Without a broker they are analysed before this returns, from the samples that are in memory.
    With `leave_long`, a long recording is left to a runner, so that it holds up no later batch.
    """
    results: list[ingest.IntakeResult | RequestError] = []
    claimed = []
    with ctx.app.database.writing() as db:
        patients.lock_keys(db, [key for s in submissions for key in corrections.keys_to_lock(s)])
        for submission in submissions:
            claim = ctx.dispatcher.embedded and not (leave_long and ingest.is_long(submission))
            try:
                with db.begin_nested():
                    intake = ingest.receive(
                        db,
                        ctx,
                        submission,
                        ChartUpdate(),
                        claim=claim,
                        unattended=True,
                        is_locked=True,
                    )
            except TRANSIENT:
                raise
            except RequestError as error:
                results.append(error)
                continue
            results.append(intake)
            if claim and intake.job_is_new:
                job = work.Job(intake.job_id, ctx.active, intake.stored, submission.recording)
                claimed.append(job)
    attempt(partial(work.run_claimed, ctx.app, claimed))  # What fails here is left to a runner.
    return results


def unanalysed(app: AppContext, job_ids: Collection[str]) -> set[str]:
    with app.database.reading() as db:
        return jobs.not_done(db, job_ids)


def finish_import(app: AppContext) -> None:
    """Seal the audit trail, and give the webhooks that are due their first attempt."""
    deadline = time.monotonic() + 2 * TIMEOUT_S
    while time.monotonic() < deadline:
        with app.database.reading() as db:
            if not webhooks.any_untried(db):
                break
        time.sleep(_POLL_S)
    audit.seal_all(app.database)
