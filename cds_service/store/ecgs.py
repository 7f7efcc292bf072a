"""ECGs as they were received, their withdrawals, and what senders have said of them since."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import msgspec
import sqlalchemy as sa

from cds_service.domain import derive_id, now
from cds_service.domain.dates import Moment, read_moment
from cds_service.domain.ecgs import Alarm, Ecg, Hl7Order, SenderVersion, Withdrawal, ecg_id_of
from cds_service.domain.errors import UnavailableError
from cds_service.domain.lifecycle import MAX_TIME_SHIFT, EcgHistory, Version
from cds_service.domain.names import StatedName
from cds_service.domain.patients import Patient
from cds_service.store import blobs, prepared
from cds_service.store import patients as patient_store
from cds_service.store.database import insert_new
from cds_service.store.paging import (
    Interval,
    Listing,
    Page,
    Paging,
    one_of,
    one_of_many,
    page,
    within,
)
from cds_service.store.tables import ecg_labels, ecg_versions, ecgs, patients, purges, withdrawals


def withdrawal_reason(ecg_id: sa.ColumnElement[str]) -> sa.ScalarSelect[str]:
    """Return SQL for why an ECG is withdrawn, or NULL if it is not. Its last row decides."""
    last = sa.select(withdrawals.c.reason).where(withdrawals.c.ecg_id == ecg_id)
    return last.order_by(withdrawals.c.number.desc()).limit(1).scalar_subquery()


COLUMNS = (
    ecgs.c.id.label("ecg_id"),
    *ecgs.c["effective", "taken_at", "encounter", "notes", "alarm", "setting"],
)

_STORED_ECGS = sa.select(
    *COLUMNS,
    *ecgs.c["number", "observation", "files", "is_backload", "patient_name", "hl7_order"],
    *patients.c["site", "system", "value"],
    withdrawal_reason(ecgs.c.id).label("withdrawn"),
    sa.select(purges.c.job_id).filter_by(ecg_id=ecgs.c.id).scalar_subquery().label("final_job"),
).join_from(ecgs, patients)
_BY_ID = _STORED_ECGS.where(ecgs.c.id == sa.bindparam("id"))
_BY_IDS = _STORED_ECGS.where(ecgs.c.id.in_(sa.bindparam("ids", expanding=True)))


@dataclass(frozen=True, slots=True)
class StoredEcg:
    """An ECG with its patient, and the blobs that hold its Observation and any signal files.

    Once those are purged, `final_job` is the last job that it had, and it can have no other.
    `prefetched` is the Observation itself, if it was read in advance.
    """

    ecg: Ecg
    patient: Patient
    observation: str
    files: Mapping[str, str]
    withdrawn: Withdrawal | None = None
    final_job: str | None = None
    is_backload: bool = False
    name: StatedName | None = None
    order: Hl7Order | None = None
    prefetched: bytes | None = None

    @property
    def purged(self) -> bool:
        return self.final_job is not None


def add(db: sa.Connection, received: StoredEcg) -> bool:
    """Store an ECG, and say whether it is new."""
    ecg = received.ecg
    # Files are stored ahead of this transaction, and a purge of the same bytes may come between.
    if not all(blobs.has(db, sha256) for sha256 in received.files.values()):
        raise UnavailableError("The files were purged while they were stored. Send them again")
    return insert_new(
        db,
        ecgs,
        id=ecg.id,
        patient_id=received.patient.id,
        effective=ecg.effective,
        taken_at=ecg.taken_at,
        encounter=ecg.encounter,
        notes=ecg.notes,
        alarm=ecg.alarm,
        setting=ecg.setting,
        observation=received.observation,
        files=received.files,
        is_backload=received.is_backload,
        patient_name=received.name,
        hl7_order=received.order,
        created_at=now(),
    )


def find(db: sa.Connection, ecg_id: str) -> StoredEcg | None:
    row = prepared.first(db, _BY_ID, {"id": ecg_id})
    return _stored_ecg(row) if row else None


def find_all(db: sa.Connection, ecg_ids: Collection[str]) -> dict[str, StoredEcg]:
    rows = prepared.rows(db, _BY_IDS, {"ids": list(ecg_ids)}) if ecg_ids else ()
    return {row.ecg_id: _stored_ecg(row) for row in rows}


def among(
    db: sa.Connection, identities: Sequence[Patient], ids: Collection[str]
) -> list[StoredEcg]:
    """Return those of a patient's ECGs that have one of these ids. Alarms are left out."""
    return _of_patient(db, identities, ecgs.c.id.in_(ids)) if ids else []


def labelled(
    db: sa.Connection, identities: Sequence[Patient], labels: Collection[str]
) -> list[StoredEcg]:
    """Return those of a patient's ECGs to which a sender gave one of these ids or identifiers."""
    has_label = sa.exists().where(ecg_labels.c.ecg_id == ecgs.c.id, ecg_labels.c.label.in_(labels))
    return _of_patient(db, identities, has_label) if labels else []


def next_analysable(
    db: sa.Connection, site: str | None, after: int, limit: int
) -> tuple[list[StoredEcg], int]:
    """Return the next ECGs that are neither alarms, purged nor withdrawn, in order of arrival.

    They are of one site, or of all. The number that is returned is the next call's `after`.
    """
    chosen = _STORED_ECGS.where(
        ecgs.c.number > after,
        ecgs.c.alarm.is_(None),
        ~sa.exists().where(purges.c.ecg_id == ecgs.c.id),
        withdrawal_reason(ecgs.c.id).is_(None),
        # Appending "" keeps the planner from choosing an index that starts with the site.
        sa.true() if site is None else patients.c.site + "" == site,
    )
    rows = db.execute(chosen.order_by(ecgs.c.number).limit(limit)).all()
    return [_stored_ecg(row) for row in rows], rows[-1].number if rows else after


@dataclass(frozen=True, slots=True)
class EcgCriteria:
    """Either `patient` or `ids` must be given.

    `updates` match the time when an ECG arrived, or was last withdrawn or reinstated.
    """

    patient: Patient | None = None
    ids: Collection[str] | None = None
    dates: Sequence[Interval[datetime]] | None = None
    updates: Sequence[Interval[datetime]] | None = None


def search(db: sa.Connection, site: str, criteria: EcgCriteria, paging: Paging) -> Page[StoredEcg]:
    changed = sa.select(sa.func.max(withdrawals.c.created_at)).filter_by(ecg_id=ecgs.c.id)
    owner = sa.select(patients.c.site).filter_by(id=ecgs.c.patient_id)
    where = [
        one_of(ecgs.c.patient_id, patient_store.ids_of(db, criteria.patient)),
        one_of(ecgs.c.id, criteria.ids),
        owner.scalar_subquery() == site,
        within(ecgs.c.taken_at, criteria.dates),
        within(sa.func.coalesce(changed.scalar_subquery(), ecgs.c.created_at), criteria.updates),
    ]
    orders = {"_lastUpdated": ecgs.c.number, "date": ecgs.c.taken_at}
    listing = Listing(ecgs.c.number, ecgs.c.number, orders, where)
    return page(db, listing, paging.counted(), _STORED_ECGS).map(_stored_ecg)


def set_withdrawal(db: sa.Connection, ecg_id: str, reason: Withdrawal | None) -> int:
    """Withdraw an ECG, or with no reason reinstate it. Return the change's number."""
    row = {"ecg_id": ecg_id, "reason": reason and reason.value, "created_at": now()}
    added = db.execute(withdrawals.insert().returning(withdrawals.c.number), row)
    return int(added.scalar_one())


def from_row(row: sa.Row[*tuple[object, ...]]) -> Ecg:
    """Return the ECG in a row that has `COLUMNS`."""
    alarm = msgspec.convert(row.alarm, Alarm | None)
    return Ecg(
        row.ecg_id, row.effective, row.taken_at, row.encounter, tuple(row.notes), alarm, row.setting
    )


def _stored_ecg(row: sa.Row[*tuple[object, ...]]) -> StoredEcg:
    patient, withdrawn = patient_store.from_row(row), row.withdrawn and Withdrawal(row.withdrawn)
    return StoredEcg(
        from_row(row),
        patient,
        row.observation,
        row.files,
        withdrawn,
        row.final_job,
        row.is_backload,
        msgspec.convert(row.patient_name, StatedName | None),
        msgspec.convert(row.hl7_order, Hl7Order | None),
    )


def _of_patient(
    db: sa.Connection, identities: Sequence[Patient], chosen: sa.ColumnElement[bool]
) -> list[StoredEcg]:
    is_patients = (
        ecgs.c.patient_id.in_([identity.id for identity in identities]),
        ecgs.c.alarm.is_(None),
    )
    return [_stored_ecg(row) for row in db.execute(_STORED_ECGS.where(*is_patients, chosen))]


# What the rules of `domain.lifecycle` need. A label is a sender's resource id or identifier.


# A sender may put one identifier, such as its serial number, on every ECG of the site.
_MAX_OF_OTHER_PATIENTS = 200

_PERSON: sa.BindParameter[list[str]] = sa.bindparam("person", expanding=True)
_CORRECTED = sa.select(ecg_versions.c.ecg_id).where(ecg_versions.c.corrects == sa.true())
_HASHES_OF_CORRECTIONS = _CORRECTED.add_columns(ecg_versions.c.content_hash).where(
    ecg_versions.c.ecg_id.in_(sa.bindparam("ids", expanding=True))
)
_CORRECTED_OR_RETRACTED = sa.union(
    _CORRECTED.where(ecg_versions.c.patient_id.in_(_PERSON)),
    _CORRECTED.where(ecg_versions.c.content_hash == sa.bindparam("content_hash")),
    sa.select(ecgs.c.id)
    .join_from(withdrawals, ecgs)
    .where(withdrawals.c.reason == Withdrawal.WRONG_PATIENT.value, ecgs.c.patient_id.in_(_PERSON)),
)


def add_labels(db: sa.Connection, ecg_id: str, source: SenderVersion) -> bool:
    """Store the labels that a message gives an ECG. Return False if the message was seen before."""
    added = [
        insert_new(db, ecg_labels, ecg_id=ecg_id, label=label, revision=source.revision)
        for label in source.labels or ("",)
    ]
    return any(added)


def add_version(db: sa.Connection, version: Version) -> None:
    """Store a message if later ones may have to be compared with it. A plain one is not stored."""
    source, effective = version.source, version.effective and version.effective.text
    if source.corrects or source.from_ehr or source.number is not None:
        insert_new(
            db,
            ecg_versions,
            id=derive_id(
                version.patient_id, version.ecg_id, effective, version.content_hash, source
            ),
            patient_id=version.patient_id,
            ecg_id=version.ecg_id,
            effective=effective,
            content_hash=version.content_hash,
            corrects=source.corrects,
            source=source,
            created_at=version.received_at,
        )


def corrected_or_retracted(
    db: sa.Connection, identities: Sequence[Patient], content_hash: str | None
) -> set[str | None]:
    """Return the ids of corrected or retracted ECGs that are this patient's or have these samples.

    None stands for a withdrawal that has matched no ECG.
    """
    chosen = {
        "person": [identity.id for identity in identities],
        "content_hash": content_hash or "",
    }
    return set(prepared.scalars(db, _CORRECTED_OR_RETRACTED, chosen))


def hashes_of_corrections(db: sa.Connection, ecg_ids: Collection[str]) -> dict[str, set[str]]:
    """Return the hashes of the samples in the messages that correct each of some ECGs."""
    found = defaultdict(set)
    rows = prepared.rows(db, _HASHES_OF_CORRECTIONS, {"ids": list(ecg_ids)}) if ecg_ids else ()
    for ecg_id, content_hash in rows:
        found[ecg_id].add(content_hash)
    return found


def amended_with(
    db: sa.Connection, identities: Sequence[Patient], hashes: Collection[str]
) -> list[str]:
    """Return the ids of a patient's ECGs that were amended, and have samples with these hashes."""
    if not hashes:
        return []
    is_amended = withdrawal_reason(ecgs.c.id) == Withdrawal.AMENDED.value
    return [
        old.ecg.id
        for old in _of_patient(db, identities, is_amended)
        if old.ecg.id in {ecg_id_of(old.patient, _moment(old.ecg.effective), h) for h in hashes}
    ]


def sharing_a_label(db: sa.Connection, identities: Sequence[Patient], message: Version) -> set[str]:
    """Return the ids of the ECGs that a message could be a version of, whoever their patient is."""
    source, stated_time = message.source, message.effective
    labelled = sa.select(ecgs.c.id).join_from(ecg_labels, ecgs)
    is_own = ecgs.c.patient_id.in_([identity.id for identity in identities])
    own = labelled.where(is_own, ecg_labels.c.label.in_(source.labels))

    shared: list[sa.ColumnElement[bool]] = [
        ecg_labels.c.label.in_(source.labels if source.from_ehr else source.identifiers)
    ]
    # Senders reuse their ids, so one counts only with the same time.
    if stated_time and source.amends:
        shared.append(
            ecg_labels.c.label.in_(source.labels) & (ecgs.c.taken_at == stated_time.instant)
        )
    others = labelled.where(~is_own, sa.or_(*shared)).order_by(ecgs.c.number.desc())
    if stated_time and not source.corrects:
        near = stated_time.instant - MAX_TIME_SHIFT, stated_time.instant + MAX_TIME_SHIFT
        own = own.where(ecgs.c.taken_at.between(*near))
    return {*db.scalars(own), *db.scalars(others.limit(_MAX_OF_OTHER_PATIENTS))}


def histories(db: sa.Connection, site: str, ecg_ids: Collection[str]) -> list[EcgHistory]:
    """Return the histories of the given ECGs that are at this site. Alarms are left out."""
    labels, revisions, versions = defaultdict(set), defaultdict(set), defaultdict(list)
    for row in db.execute(ecg_labels.select().where(one_of_many(db, ecg_labels.c.ecg_id, ecg_ids))):
        labels[row.ecg_id].add(row.label)
        revisions[row.ecg_id].add(row.revision)
    for version in _versions(db, one_of_many(db, ecg_versions.c.ecg_id, ecg_ids)):
        versions[version.ecg_id].append(version)
    stored = (
        sa.select(*ecgs.c["id", "effective"], *patients.c["site", "system", "value"])
        .add_columns(withdrawal_reason(ecgs.c.id).label("withdrawn"))
        .join_from(ecgs, patients)
        .where(one_of_many(db, ecgs.c.id, ecg_ids), ecgs.c.alarm.is_(None))
        .order_by(ecgs.c.number)
    )
    return [
        EcgHistory(
            row.id,
            patient_store.from_row(row),
            _moment(row.effective),
            frozenset(labels[row.id]),
            tuple(versions[row.id]),
            row.withdrawn and Withdrawal(row.withdrawn),
            len(revisions[row.id]),
        )
        for row in db.execute(stored)
        if row.site == site
    ]


def unmatched_withdrawals(db: sa.Connection, identities: Sequence[Patient]) -> list[Version]:
    """Return a patient's withdrawals that matched no ECG when they came."""
    is_patients = ecg_versions.c.patient_id.in_([identity.id for identity in identities])
    return _versions(db, is_patients & ecg_versions.c.ecg_id.is_(None))


def earliest_time(db: sa.Connection, identities: Sequence[Patient]) -> Moment | None:
    """Return the time of a patient's earliest dated ECG that is not withdrawn or an alarm."""
    dated = sa.select(ecgs.c.effective).where(
        ecgs.c.patient_id.in_([identity.id for identity in identities]),
        ecgs.c.alarm.is_(None),
        ecgs.c.effective.is_not(None),
        withdrawal_reason(ecgs.c.id).is_(None),
    )
    return _moment(db.scalar(dated.order_by(ecgs.c.taken_at).limit(1)))


def _versions(db: sa.Connection, chosen: sa.ColumnElement[Any]) -> list[Version]:
    rows = db.execute(ecg_versions.select().where(chosen).order_by(ecg_versions.c.number))
    return [
        Version(
            row.patient_id,
            row.ecg_id,
            _moment(row.effective),
            row.content_hash,
            msgspec.convert(row.source, SenderVersion),
            row.created_at,
        )
        for row in rows
    ]


def _moment(text: str | None) -> Moment | None:
    return read_moment(text, "effective") if text else None
