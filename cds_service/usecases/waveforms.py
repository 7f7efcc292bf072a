"""Reads the samples of a stored ECG, whole or in part.

Files pass through scratch folders. The process that uses a folder locks a file beside it. The
operating system releases that lock when the process dies, so an abandoned folder is recognised at
once, and one in use is never mistaken for it.
"""

import errno
import fcntl
import shutil
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path

import sqlalchemy as sa

from cds_service.domain.errors import NotFoundError
from cds_service.fhir import waveforms, wire
from cds_service.settings import Settings
from cds_service.store import blobs, ecgs
from cds_service.store.database import Database
from inference.alarms.evidence import HISTORY_S, align_ends
from inference.interpretation import Span
from inference.signal.files import (
    Layout,
    RecordingFile,
    file_layouts,
    find_recording,
    open_recording,
)
from inference.signal.recording import Recording, RecordingSource

Release = Callable[[str], bool]
_TIME_TO_LOCK_S = 5.0

_SECTION_MARGIN_BYTES = 4096


def open_folder(folder: Path) -> RecordingFile:
    """Open the one recording in a folder: EDF, BDF, or a WFDB header and its signal files."""
    return open_recording(find_recording(folder))


def restore_folder(
    database: Database, files: Mapping[str, str], folder: Path, heartbeat: Callable[[], None]
) -> None:
    """Write a recording's files into a folder, unless they would fill its disk."""
    with database.reading() as db:
        parts = sum(blobs.count_parts(db, sha256) for sha256 in files.values())
        if (parts - len(files)) * blobs.PART_BYTES > shutil.disk_usage(folder).free:
            raise OSError(errno.ENOSPC, "There is no room for the recording")
        for name, sha256 in files.items():
            with (folder / name).open("wb") as file:
                for part in blobs.parts(db, sha256):
                    file.write(part)
                    heartbeat()


@contextmanager
def opened(
    database: Database,
    settings: Settings,
    stored: ecgs.StoredEcg,
    heartbeat: Callable[[], None] = lambda: None,
) -> Iterator[RecordingSource]:
    """Yield the samples of a stored ECG. Signal files are restored to a scratch folder."""
    if stored.files and not stored.purged:
        with scratch_folder(settings) as folder:
            restore_folder(database, stored.files, folder, heartbeat)
            yield open_folder(folder)
    else:
        yield in_observation(database, stored)


def in_observation(database: Database, stored: ecgs.StoredEcg) -> Recording:
    """Return the samples that came in a message. An alarm's are those that triage reads."""
    if stored.purged:
        raise NotFoundError("The waveform has been purged")
    if not (content := stored.prefetched):
        with database.reading() as db:
            content = blobs.get(db, stored.observation)
    observation = wire.decode(content, wire.Observation, "")
    if stored.ecg.alarm:
        return align_ends(waveforms.read_alarm_waveforms(observation, "")[0], HISTORY_S)
    return waveforms.read_recording(observation, "")[0]


class SectionReader(ExitStack):
    """Reads sections of a stored ECG within a `with` block, and fetches nothing twice.

    Files are restored as sparse ones: they have their full size, but only the parts that hold the
    sections are filled in.
    """

    def __init__(self, database: Database, settings: Settings, stored: ecgs.StoredEcg) -> None:
        super().__init__()
        self._database, self._settings, self.stored = database, settings, stored
        self._missing: dict[str, set[int]] = {}
        self._layouts: dict[str, Layout] = {}
        self._source: RecordingSource | None = None

    def __call__(self, spans: Sequence[Span]) -> list[Recording]:
        if self.stored.files:
            source = self._files_with(spans)
        else:
            source = self._source = self._source or in_observation(self._database, self.stored)
        return [source.section(span.start_s, span.end_s) for span in spans]

    @cached_property
    def _folder(self) -> Path:
        """Begin with each file's first and last part, which give its header and its length."""
        folder = self.enter_context(scratch_folder(self._settings))
        with self._database.reading() as db:
            for name, sha256 in self.stored.files.items():
                last = blobs.last_part(db, sha256)
                (folder / name).touch()
                _fetch_parts(db, sha256, folder / name, {0, last})
                self._missing[name] = set(range(1, last))
        if any(self._missing.values()):
            self._layouts = _seekable_layouts(folder)
        return folder

    def _files_with(self, spans: Sequence[Span]) -> RecordingSource:
        folder = self._folder
        for name, missing in self._missing.items():
            needed = set(missing)
            if layout := self._layouts.get(name):
                needed &= {part for span in spans for part in _parts_around(layout, span)}
            if needed:
                with self._database.reading() as db:
                    _fetch_parts(db, self.stored.files[name], folder / name, needed)
                missing -= needed
                self._source = None  # It may hold a copy of what was empty.
        self._source = self._source or open_folder(folder)
        return self._source


@contextmanager
def scratch_folder(settings: Settings, release: Release = lambda _name: True) -> Iterator[Path]:
    """Yield an empty folder with a unique name, and remove it afterwards.

    `release` is then called with that name. If it returns False, the lock file stays, so that
    `remove_abandoned` tries again.
    """
    folder = settings.scratch / uuid.uuid4().hex
    with _lock_file(folder).open("ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            folder.mkdir()
            yield folder
        finally:
            _remove(folder, release)


def remove_abandoned(settings: Settings, release: Release) -> None:
    """Remove the folders that no process is using, and call `release` with each one's name."""
    for folder in {path.with_suffix("") for path in settings.scratch.glob("*")}:
        try:
            with suppress(BlockingIOError), _lock_file(folder).open("r+b") as lock:
                # A lock file that is new and has no folder yet is about to be locked.
                age_s = time.time() - _lock_file(folder).stat().st_mtime
                if folder.exists() or age_s > _TIME_TO_LOCK_S:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    _remove(folder, release)
        except FileNotFoundError:  # Folders from release 0.2.0 have no lock file.
            shutil.rmtree(folder, ignore_errors=True)


def _remove(folder: Path, release: Release) -> None:
    # The files go first: if they filled the disk, `release` needs their space.
    with suppress(FileNotFoundError):
        shutil.rmtree(folder)
    if release(folder.name):
        _lock_file(folder).unlink(missing_ok=True)


def _lock_file(folder: Path) -> Path:
    return folder.with_suffix(".lock")


def _fetch_parts(db: sa.Connection, sha256: str, path: Path, parts: set[int]) -> None:
    with path.open("r+b") as file:
        for part in sorted(parts):
            file.seek(part * blobs.PART_BYTES)
            file.write(blobs.get_part(db, sha256, part))


def _parts_between(first_byte: float, last_byte: float) -> range:
    first, last = max(first_byte - _SECTION_MARGIN_BYTES, 0), last_byte + _SECTION_MARGIN_BYTES
    return range(int(first // blobs.PART_BYTES), int(last // blobs.PART_BYTES) + 1)


def _parts_around(layout: Layout, span: Span) -> set[int]:
    """Return the blob parts that hold a file's header and a span, with two blocks to each side."""
    first, last = (
        layout.header_bytes + blocks * layout.block_bytes
        for blocks in (span.start_s / layout.block_s - 2, span.end_s / layout.block_s + 2)
    )
    return {*_parts_between(0, layout.header_bytes), *_parts_between(first, last)}


def _seekable_layouts(folder: Path) -> dict[str, Layout]:
    """Return the layouts of the files in which a time can be turned into a byte offset.

    Any other file, such as a compressed one or a WFDB segment, has to be fetched whole.
    """
    headers = [path for path in folder.iterdir() if path.suffix.lower() == ".hea"]
    if len(headers) > 1 or any(path.stat().st_size > blobs.PART_BYTES for path in headers):
        return {}
    layouts = file_layouts(find_recording(folder))
    return {
        name: layout for name, layout in layouts.items() if layout.header_bytes <= blobs.PART_BYTES
    }
