"""Use case: store what a sender posts, be it one ECG or a Bundle of many, all or nothing."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import sqlalchemy as sa

from cds_service.domain.ecgs import Submission, WithdrawalRequest
from cds_service.domain.errors import ConflictError, RequestError, UnusableError
from cds_service.domain.patients import ChartUpdate, Patient
from cds_service.store import ecgs, patients
from cds_service.usecases import corrections, identity, ingest
from cds_service.usecases.callers import RequestContext


class SeveralMatchError(RequestError):
    status = 412
    issue = "multiple-matches"


@dataclass(frozen=True, slots=True)
class BundleEntry:
    """An ECG or a withdrawal, with what its message says about the patient.

    `if_none_exist` holds the identifiers of a conditional create: if a stored ECG has one of them,
    this one is not stored.
    """

    message: Submission | WithdrawalRequest
    update: ChartUpdate = field(default_factory=ChartUpdate)
    if_none_exist: tuple[str, ...] = ()
    path: str = "Observation"


@dataclass(frozen=True, slots=True)
class EntryResult:
    """The ECG that an entry refers to. `accepted` is false if the entry only matched one."""

    stored: ecgs.StoredEcg
    accepted: bool
    intake: ingest.IntakeResult | None = None


def ingest_entries(
    ctx: RequestContext,
    entries: Sequence[BundleEntry],
    charts: Mapping[Patient, ChartUpdate] | None = None,
) -> list[EntryResult]:
    """Store charts and ECGs in one transaction, and have the ECGs assessed in the background."""
    results: dict[int, EntryResult] = {}
    charts = charts or {}
    with ctx.app.database.writing() as db:
        patients.lock_keys(db, _keys_to_lock(entries, charts))
        for patient, update in charts.items():
            identity.record(db, ctx.agent, patient, update, is_locked=True)
        # Withdrawals come first, so that an ECG entered again in the same Bundle stays valid.
        for index in sorted(
            range(len(entries)), key=lambda i: type(entries[i].message) is Submission
        ):
            results[index] = _ingest(db, ctx, entries[index])
    for intake in (result.intake for result in results.values()):
        if intake and intake.job_is_new:
            ctx.dispatcher.wake(intake.job_id, intake.lane)
    return [results[index] for index in range(len(entries))]


def ingest_charts(
    ctx: RequestContext, charts: Mapping[Patient, ChartUpdate]
) -> dict[Patient, ConflictError]:
    """Store each chart of a batch, and return the conflicts that kept any from being stored."""
    conflicts = {}
    with ctx.app.database.writing() as db:
        patients.lock_keys(db, _keys_to_lock([], charts))
        for patient, update in charts.items():
            try:
                identity.record(db, ctx.agent, patient, update, is_locked=True)
            except ConflictError as conflict:
                conflicts[patient] = conflict
    return conflicts


def ingest_entry(ctx: RequestContext, entry: BundleEntry) -> EntryResult:
    """Store one entry by itself.

    A withdrawal that matches no ECG is refused, but is remembered in case its ECG is yet to arrive.
    """
    if isinstance(entry.message, Submission):
        return ingest_entries(ctx, [entry])[0]
    matched = corrections.withdraw(ctx, entry.message)
    return _withdrawn(
        matched, entry, " If its ECG has yet to arrive, it is withdrawn when it does."
    )


def _keys_to_lock(
    entries: Sequence[BundleEntry], charts: Mapping[Patient, ChartUpdate]
) -> Iterator[str]:
    for entry in entries:
        yield from corrections.keys_to_lock(entry.message)
    for patient, update in (
        *charts.items(),
        *((entry.message.patient, entry.update) for entry in entries),
    ):
        yield from (alias.id for alias in (patient, *update.aliases))


def _withdrawn(
    matched: Sequence[ecgs.StoredEcg], entry: BundleEntry, remark: str = ""
) -> EntryResult:
    """Return the result of a withdrawal, or refuse it if it matched no ECG."""
    if not matched:
        raise UnusableError(
            "the ECG is withdrawn, and is not exactly one of those stored for this patient. Give"
            f" its time and samples, its identifier, or the id that this service gave it.{remark}",
            f"{entry.path}.status",
        )
    return EntryResult(matched[0], accepted=False)


def _ingest(db: sa.Connection, ctx: RequestContext, entry: BundleEntry) -> EntryResult:
    message = entry.message
    if isinstance(message, WithdrawalRequest):
        return _withdrawn(corrections.entered_in_error(db, ctx.agent, message), entry)
    # Some senders put If-None-Exist on every message, so it does not apply to an amendment.
    if entry.if_none_exist and not message.source.amends:
        recorded = identity.record(db, ctx.agent, message.patient, entry.update, is_locked=True)
        identities = recorded.chart.identities_of(message.patient)
        found = [
            ecg for ecg in ecgs.labelled(db, identities, entry.if_none_exist) if not ecg.withdrawn
        ]
        if len(found) > 1:
            raise SeveralMatchError(f"If-None-Exist matches {len(found)} of this patient's ECGs")
        if found:
            return EntryResult(found[0], accepted=False)
    intake = ingest.receive(db, ctx, message, entry.update, unattended=True, is_locked=True)
    return EntryResult(intake.stored, True, intake)
