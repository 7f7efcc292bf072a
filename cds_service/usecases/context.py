"""What the use cases of one process share, how it is prepared, and its readiness probe."""

import os
import shutil
import threading
import time
from functools import cache
from pathlib import Path

from cds_service.domain.errors import UnavailableError
from cds_service.domain.patients import Patient
from cds_service.settings import Settings
from cds_service.store import blobs, deadlines, retention
from cds_service.store.database import Database, StorageFailure
from cds_service.usecases import registry
from cds_service.usecases.registry import ModelRegistry
from cds_service.usecases.triage_process import TriageProcess, warm_up_triage
from cds_service.usecases.waveforms import remove_abandoned
from inference.analysis import analyze
from inference.twelve_lead.leads import simulated_leads


class AppContext:
    """The settings, the database and the loaded models of one process."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.database = Database(settings)
        self.registry = ModelRegistry()
        self.triage_process = TriageProcess()
        # The job of each ECG that a hook has prefetched, by patient, models and message hash.
        self.jobs_by_message: dict[tuple[tuple[Patient, ...], str, bytes], str] = {}

    def warm_up(self) -> None:
        """Load the models now, so that the first patient does not wait for them."""
        load_models()


@cache
def load_models() -> None:
    """Run each shipped model once. Processes that are forked afterwards share their memory."""
    analyze(simulated_leads())
    warm_up_triage()


def prepare(settings: Settings) -> None:
    """Make the database ready, and store the models and network that assessments will name.

    This runs once before any process is forked, and leaves no connection open.
    """
    # Abandoned files may be what fills the disk. A sweep releases their blobs later.
    remove_abandoned(settings, release=lambda _name: False)
    app = AppContext(settings)
    app.database.migrate()
    packaged = app.registry.packaged
    with app.database.writing() as db:
        blobs.put_model_set(db, packaged.models.digest, packaged.models.files)
        # Nothing refers to the packaged network until its first assessment.
        retention.hold(db, "package", [blobs.put(db, packaged.network.content)], retention.FOREVER)
        registry.upgrade_all_sites(db)
    app.database.close()


class Readiness:
    """Finds out whether the database could store an alarm, by writing to it."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._lock = threading.Lock()
        self._ready_at = 0.0

    def check(self) -> None:
        """Raise unless a write that began after this call succeeds.

        Concurrent calls share one write, since the probe needs no credentials and could be flooded.
        """
        asked_at = time.monotonic()
        with deadlines.holding(self._lock):
            if self._ready_at < asked_at:
                began_at = time.monotonic()
                self._write()
                self._ready_at = began_at

    def _write(self) -> None:
        database = self._database
        # SQLite reuses its log, so it can write for a little while after the disk has filled.
        folder = Path(database.engine.url.database or "").parent
        if database.is_sqlite and shutil.disk_usage(folder).free < blobs.PART_BYTES:
            raise UnavailableError(StorageFailure.FULL)
        # After a failure a large blob is used, since a few bytes may fit where an alarm did not.
        recovering = database.write_failed
        with database.writing() as db:
            blobs.delete(db, blobs.put(db, os.urandom(blobs.PART_BYTES if recovering else 16)))
        if recovering:
            database.write_failed = False
