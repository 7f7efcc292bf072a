"""The checks of `audit verify`: was any record changed, removed, reordered or inserted?

Everything is read as a stream, so memory stays bounded.
"""

import hashlib
import itertools
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import sqlalchemy as sa

from cds_service.store import audit, blobs, counts, retention
from cds_service.store.audit import Action, Checkpoint, Row
from cds_service.store.tables import (
    assessments,
    audit_events,
    audit_seals,
    merges,
    model_sets,
    withdrawals,
)
from cds_service.store.tables import blobs as blob_parts
from inference.models import ModelSet

_BATCH = 500
_EVENT = audit_events.c


def faults(
    db: sa.Connection, checkpoints: Collection[Checkpoint] = (), *, waveforms: bool = True
) -> Iterator[str]:
    """Describe each fault. The connection must not be in autocommit mode, since results stream."""
    yield from _missing_checkpoints(db, checkpoints)
    yield from _broken_seals(db)
    yield from _changed_rows(db)
    yield from _rows_without_event(db)
    yield from _changed_corrections(db)
    yield from _changed_blobs(db, waveforms)
    if not counts.are_consistent(db):
        yield "The counts that searches give are not those of the records"


def _missing_checkpoints(db: sa.Connection, checkpoints: Collection[Checkpoint]) -> Iterator[str]:
    for checkpoint in checkpoints:
        sha256 = db.scalar(sa.select(audit_seals.c.sha256).filter_by(number=checkpoint.seal))
        if sha256 is None:
            yield f"The checkpoint's seal {checkpoint.seal} is gone: the trail was cut"
        elif sha256 != checkpoint.sha256:
            yield f"Seal {checkpoint.seal} is not the checkpoint's: the trail was rewritten"


def _broken_seals(db: sa.Connection) -> Iterator[str]:
    link = audit_seals.c.number.label("link"), audit_seals.c.sha256
    linked = (
        sa.select(*audit.CHAINED, *link)
        .outerjoin_from(audit_seals, audit_events)
        .order_by(audit_seals.c.number, _EVENT.number)
    )
    previous = ""
    for (number, sha256), rows in itertools.groupby(_stream(db, linked), lambda row: row[-2:]):
        events = [row[:-2] for row in itertools.islice(rows, audit.SEAL_BATCH + 1)]
        if audit.chain(previous, events) != sha256:
            yield f"Seal {number} does not match its events or the seal before it"
        previous = sha256
    lost = sa.select(_EVENT.seal).where(_EVENT.seal.is_not(None))
    for (number,) in _stream(db, lost.except_(sa.select(audit_seals.c.number))):
        yield f"Seal {number} was removed"


def _changed_rows(db: sa.Connection) -> Iterator[str]:
    covering = sa.select(*audit.CHAINED).where(_EVENT.action.in_([*audit.COVERED, "adopt"]))
    stream = _stream(db, covering)
    while events := list(itertools.islice(stream, _BATCH)):
        current = audit.row_hashes(db, events, content=True)
        for event in (row for row in events if row.number in current):
            if (found := current[event.number]) is None:
                yield f"{event.entity} was removed"
            elif event.rows_sha256 not in (None, found.rows):
                yield f"What is stored of {event.entity} was changed"
            elif event.entity_sha256 not in (None, found.content):
                yield f"{event.entity} is not as it was issued"


def _rows_without_event(db: sa.Connection) -> Iterator[str]:
    for action, covered in audit.COVERED.items():
        in_trail = sa.select(_EVENT.entity).filter_by(action=action)
        for (entity,) in _stream(db, sa.select(covered.prefix + covered.id).except_(in_trail)):
            yield f"{entity} has no `{action}` event in the trail"


def _changed_corrections(db: sa.Connection) -> Iterator[str]:
    """Each ECG's withdrawals, and each patient's merges, must be those in the trail, in order."""

    def ranked(
        number: sa.Column[int], about: sa.ColumnElement[Any], *change: sa.ColumnElement[Any]
    ) -> sa.Select[*tuple[Any, ...]]:
        rank = sa.func.row_number().over(partition_by=about, order_by=number)
        return sa.select(about, rank, *change)

    name = "Observation/" + withdrawals.c.ecg_id
    why = sa.func.coalesce(" " + withdrawals.c.reason, "")
    named = sa.func.substr(_EVENT.entity, 1, len("Observation/") + 36)
    merged = _EVENT.action == Action.MERGE.value
    pairs = {
        "The withdrawals of": (
            ranked(withdrawals.c.number, name, name + why),
            ranked(_EVENT.number, named, _EVENT.entity).where(
                _EVENT.action.in_([Action.WITHDRAW.value, Action.REINSTATE.value])
            ),
        ),
        "The merges of patient": (
            ranked(
                merges.c.number, merges.c.source_id, "target:" + merges.c.target_id, merges.c.merged
            ),
            ranked(_EVENT.number, _EVENT.patient_id, _EVENT.entity, merged).where(
                _EVENT.action.in_([Action.MERGE.value, Action.UNMERGE.value]),
                _EVENT.entity.startswith("target:"),
            ),
        ),
    }
    for what, (stored, in_trail) in pairs.items():
        one_way = (
            sa.select(a.except_(b).subquery().c[0])
            for a, b in ((stored, in_trail), (in_trail, stored))
        )
        for (subject,) in _stream(db, sa.union(*one_way)):
            yield f"{what} {subject} are not those in the trail"


def _changed_blobs(db: sa.Connection, waveforms: bool) -> Iterator[str]:
    for digest in db.scalars(sa.select(model_sets.c.digest)).all():
        if ModelSet(blobs.get_model_set(db, digest)).digest != digest:
            yield f"The model set {digest} was changed or removed"

    networks = sa.select(assessments.c.network).where(assessments.c.network.is_not(None))
    signals = retention.blobs_of(db, ~retention.IS_PURGED if waveforms else sa.false())
    needed = sa.union(networks, *signals).subquery()
    parts = (
        sa.select(needed.c[0], blob_parts.c.data)
        .outerjoin_from(needed, blob_parts, blob_parts.c.sha256 == needed.c[0])
        .order_by(needed.c[0], blob_parts.c.part)
    )
    for sha256, rows in itertools.groupby(_stream(db, parts, 8), lambda row: row[0]):
        if _hash_of(rows) != sha256:
            yield f"The waveform or network {sha256} was changed, or removed without a purge"


def _hash_of(parts: Iterable[Row]) -> str:
    digest = hashlib.sha256()
    for _, data in parts:
        digest.update(data.encode() if isinstance(data, str) else data or b"")
    return digest.hexdigest()


def _stream(db: sa.Connection, query: sa.Executable, batch: int = _BATCH) -> Iterator[Row]:
    with db.execute(query, execution_options={"yield_per": batch}) as rows:
        yield from rows
