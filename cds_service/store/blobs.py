"""Bytes that are stored once under their SHA-256: inputs, models and networks.

A blob is split into parts of `PART_BYTES`, so that no file needs to fit in memory.
"""

import hashlib
import itertools
import math
import time
from collections.abc import Collection, Iterator, Mapping
from datetime import timedelta
from pathlib import Path

import sqlalchemy as sa

from cds_service.domain import now
from cds_service.store import prepared, retention
from cds_service.store.database import Database, insert_new
from cds_service.store.tables import blobs, model_sets

PART_BYTES = 2 * 1024 * 1024
HOLD = timedelta(minutes=1)
SMALL_BYTES = 512 * 1024

_THE_BLOB = blobs.c.sha256 == sa.bindparam("sha256")
_PART = sa.select(blobs.c.data).where(_THE_BLOB, blobs.c.part == sa.bindparam("part"))
_IS_WHOLE = sa.select(sa.exists().where(_THE_BLOB, blobs.c.part == 0))
_COUNT_PARTS = sa.select(sa.func.count()).where(_THE_BLOB)
_SMALL = sa.select(*blobs.c["sha256", "data"]).where(
    blobs.c.sha256.in_(sa.bindparam("hashes", expanding=True)),
    blobs.c.part == 0,
    sa.func.length(blobs.c.data) <= SMALL_BYTES,
)


def put(db: sa.Connection, content: bytes) -> str:
    sha256 = hashlib.sha256(content).hexdigest()
    for part, start in enumerate(range(0, len(content), PART_BYTES)):
        insert_new(db, blobs, sha256=sha256, part=part, data=content[start : start + PART_BYTES])
    return sha256


def put_files(database: Database, paths: Mapping[str, Path], holder: str) -> dict[str, str]:
    """Store files of any size, one part per transaction, so that other writers are not blocked.

    Return their hashes by name. Nothing refers to them yet, so they are held in the name of
    `holder`, until it releases them or `HOLD` has passed without a part being stored.
    """
    hashes = {name: _hash_of(path) for name, path in paths.items()}
    renew_at, missing = 0.0, paths

    def keep_hold(db: sa.Connection) -> None:
        nonlocal renew_at
        if time.monotonic() >= renew_at:
            retention.hold(db, holder, hashes.values(), now() + HOLD)
            renew_at = time.monotonic() + HOLD.total_seconds() / 6

    # The hold is committed first, since even a part that fails can leave bytes in SQLite's log.
    with database.writing() as db:
        keep_hold(db)
    while missing:  # More than once only if this process was paused for longer than its hold.
        for name, path in missing.items():
            sha256, count = hashes[name], math.ceil(path.stat().st_size / PART_BYTES)
            # Part 0 is stored last and deleted first, so a blob that has it is whole.
            for part in [*range(1, count), 0][:count]:
                data = _read_part(path, part)
                with database.writing() as db:
                    insert_new(db, blobs, sha256=sha256, part=part, data=data)
                    if part == 0 and count_parts(db, sha256) != count:
                        db.rollback()
                        break
                    keep_hold(db)
        with database.reading() as db:
            missing = {name: path for name, path in paths.items() if not has(db, hashes[name])}
    return hashes


def delete(db: sa.Connection, sha256: str) -> None:
    db.execute(blobs.delete().filter_by(sha256=sha256))


def put_model_set(db: sa.Connection, digest: str, files: Mapping[str, bytes]) -> None:
    if not db.scalar(sa.select(sa.exists().where(model_sets.c.digest == digest))):
        stored = {name: put(db, files[name]) for name in sorted(files)}
        insert_new(db, model_sets, digest=digest, files=stored)


def get_model_set(db: sa.Connection, digest: str) -> dict[str, bytes]:
    files = db.execute(sa.select(model_sets.c.files).filter_by(digest=digest)).scalar_one()
    return {name: get(db, sha256) for name, sha256 in files.items()}


def has(db: sa.Connection, sha256: str) -> bool:
    """Say whether a blob is stored whole. The empty blob has no parts, and always is."""
    return sha256 == hashlib.sha256().hexdigest() or bool(db.scalar(_IS_WHOLE, {"sha256": sha256}))


def parts(db: sa.Connection, sha256: str) -> Iterator[bytes]:
    for part in itertools.count():
        data = b"".join(prepared.scalars(db, _PART, {"sha256": sha256, "part": part}))
        yield data
        if len(data) < PART_BYTES:
            return


def get(db: sa.Connection, sha256: str) -> bytes:
    return b"".join(parts(db, sha256))


def get_small(db: sa.Connection, hashes: Collection[str]) -> dict[str, bytes]:
    """Return those of some blobs that have at most `SMALL_BYTES`, in one query."""
    return dict(prepared.rows(db, _SMALL, {"hashes": list(hashes)}))


def count_parts(db: sa.Connection, sha256: str) -> int:
    return db.execute(_COUNT_PARTS, {"sha256": sha256}).scalar_one()


def last_part(db: sa.Connection, sha256: str) -> int:
    """Return the number of a blob's last part."""
    return db.scalar(sa.select(sa.func.max(blobs.c.part)).filter_by(sha256=sha256)) or 0


def get_part(db: sa.Connection, sha256: str, number: int) -> bytes:
    """Return one part of a blob. A missing one raises, since a gap would look like a flat line."""
    return bytes(db.execute(_PART, {"sha256": sha256, "part": number}).scalar_one())


def _hash_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _read_part(path: Path, part: int) -> bytes:
    with path.open("rb") as file:
        file.seek(part * PART_BYTES)
        return file.read(PART_BYTES)
