"""Use cases: purge waveforms, and delete what purges and failed uploads leave behind.

A purge keeps the results that were made from a waveform, and the audit trail. A patient's name goes
with their last waveform. An upload *holds* its blobs until an ECG refers to them. A *sweep* deletes
the blobs whose holds have ended and that nothing refers to.
"""

import fcntl
import time
import uuid
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import TypeVar

import sqlalchemy as sa

from cds_service.domain.errors import SetupError
from cds_service.domain.patients import Patient
from cds_service.store import audit, deadlines, demographics, monitors, retention
from cds_service.store.database import Database, storage_failure
from cds_service.store.paging import Condition, Interval, one_of, within
from cds_service.store.patients import ids_of
from cds_service.store.tables import ecgs, patients
from cds_service.usecases import adt
from cds_service.usecases.context import AppContext
from cds_service.usecases.waveforms import remove_abandoned, scratch_folder

# A batch is small, because new ECGs must wait while it is being marked as purged.
_PURGE_BATCH_SIZE = 20


@dataclass(frozen=True, slots=True)
class PurgeCriteria:
    """A site's ECGs and alarms that meet every criterion that is given."""

    site: str
    patient: Patient | None = None
    received_before: datetime | None = None
    taken_before: datetime | None = None

    def conditions(self, db: sa.Connection) -> list[Condition]:
        return [
            patients.c.site == self.site,
            one_of(ecgs.c.patient_id, ids_of(db, self.patient)),
            within(ecgs.c.created_at, [Interval(None, self.received_before)]),
            within(ecgs.c.taken_at, [Interval(None, self.taken_before)]),
        ]


def count_unpurged(database: Database, selection: PurgeCriteria) -> int:
    """Return how many of the selection still have their waveform."""
    with database.reading() as db:
        return retention.count_unpurged(db, selection.conditions(db))


def purge(database: Database, agent: str, selection: PurgeCriteria) -> int:
    """Purge the selection, except ECGs that await analysis, and return how many were purged.

    Other unreferenced blobs are deleted too, and so are the ADT histories that meet the same
    criteria. An interrupted purge is finished by the next.
    """
    with database.reading() as db:
        conditions = selection.conditions(db)
    purged, last, more = 0, 0, True
    while more:
        with database.writing() as db:
            marked = retention.purge_some(db, conditions, last, _PURGE_BATCH_SIZE)
            for last, ecg_id, patient in marked:  # noqa: B007
                audit.record(db, agent, audit.Action.PURGE, patient, f"Observation/{ecg_id}")
            for patient in dict.fromkeys(patient for _, _, patient in marked):
                demographics.erase_name_if_purged(db, patient)
        purged, more = purged + len(marked), bool(marked)
    with database.writing() as db:
        if selection.patient:  # They may have a chart and no ECG.
            demographics.erase_name_if_purged(db, selection.patient)
        monitors.forget_names_in_beds(db, selection.site)
    cutoff = min(filter(None, (selection.received_before, selection.taken_before)), default=None)
    adt.purge_histories(database, agent, selection.site, selection.patient, cutoff)
    mark_unreferenced(database)
    if not (sweep_blobs(database) and any(database.empty_log() for _ in _retries())):
        raise SetupError(
            "The purge is not complete: a program that is reading the database keeps deleted bytes"
            " in SQLite's log. Run this again when it has finished."
        )
    return purged


# Uploads and sweeps


T = TypeVar("T")

# Small, since new ECGs and alarms wait while parts are deleted.
_BLOBS_PER_BATCH = 20
_PARTS_PER_TRANSACTION = 4
_RELEASE_WAIT_S = 1.0
_RETRY_FOR_S = 30.0
_RETRY_AFTER_S = 1.0
_LOCK_NOT_AVAILABLE = "55P03"


@contextmanager
def upload_folder(app: AppContext) -> Iterator[Path]:
    """Yield a scratch folder for an upload, whose ECG must be stored inside the block.

    The blobs that `read_folder` makes of it are swept afterwards, unless an ECG refers to them.
    """
    with scratch_folder(app.settings, partial(_release_holds, app.database)) as folder:
        yield folder


def sweep_scratch(app: AppContext) -> None:
    """Remove the scratch folders of dead processes, and end the holds of their uploads."""
    with deadlines.each_wait(_RELEASE_WAIT_S):
        remove_abandoned(app.settings, partial(_release_holds, app.database))


def mark_unreferenced(database: Database) -> None:
    """Mark for the next sweep every blob that nothing refers to. This reads every ECG's row."""
    with database.engine.connect() as reader:
        found = reader.scalars(retention.unreferenced(reader), execution_options={"yield_per": 500})
        for hashes in found.partitions():
            with database.writing() as db:
                retention.hold(db, uuid.uuid4().hex, hashes, retention.ENDED)


def sweep_blobs_if_free(app: AppContext) -> None:
    """Sweep the blobs, unless another process on this host is doing so."""
    with app.database.reading() as db:
        if not retention.ended_holds(db):
            return
    with (app.settings.home / "sweep.lock").open("ab") as lock, suppress(BlockingIOError):
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        sweep_blobs(app.database)


def sweep_blobs(database: Database) -> bool:
    """Delete the blobs whose holds have ended and that nothing refers to.

    Return False if their bytes are still in SQLite's log. The next sweep then tries again.
    """
    while True:
        with database.reading() as db:
            if not (ended := retention.ended_holds(db)):
                return True
            hashes = {hold.sha256 for hold in ended}
            # This quick check is enough for most uploads that were accepted.
            hashes -= retention.of_recent_ecgs(db, hashes)
        if hashes:
            _delete_unreferenced(database, hashes)
            if not any(database.empty_log() for _ in _retries()):
                return False
        with database.writing() as db:
            retention.delete_holds(db, ended)


def _delete_unreferenced(database: Database, hashes: Collection[str]) -> None:
    checked_up_to = _with_blobs_locked(database, retention.last_committed_ecg)
    with database.reading() as db:
        unreferenced = sorted(set(hashes) - retention.referenced(db, hashes))
    for first in range(0, len(unreferenced), _BLOBS_PER_BATCH):
        batch = unreferenced[first : first + _BLOBS_PER_BATCH]
        delete = partial(
            retention.delete_some_parts,
            hashes=batch,
            checked_up_to=checked_up_to,
            parts=_PARTS_PER_TRANSACTION,
        )
        while _with_blobs_locked(database, delete) == _PARTS_PER_TRANSACTION:
            pass


def _with_blobs_locked(database: Database, action: Callable[[sa.Connection], T]) -> T:
    """Run a transaction that locks the blobs, and retry it while other writers have them."""
    for _ in _retries():
        try:
            with database.writing() as db:
                return action(db)
        except sa.exc.OperationalError as error:
            if getattr(error.orig, "sqlstate", None) != _LOCK_NOT_AVAILABLE:
                raise
    raise deadlines.DatabaseTimeoutError("Other transactions keep the blobs locked")


def _retries() -> Iterator[None]:
    """Yield once for each try, with a pause in between, until the time for retries is over."""
    end = time.monotonic() + _RETRY_FOR_S
    while time.monotonic() < end:
        yield
        time.sleep(_RETRY_AFTER_S)


def _release_holds(database: Database, holder: str) -> bool:
    """End an upload's holds. Return False if the database is out of service."""
    try:
        with database.reading() as db:
            is_holding = retention.has_holds(db, holder)
        if is_holding:
            with database.writing() as db:
                retention.release_holds(db, holder)
    except Exception as error:
        if storage_failure(error):
            return False
        raise
    return True
