"""Use cases: withdraw and restore ECGs by the rules of `domain.lifecycle`, and merge patients.

Nothing is edited: each change is a new record with an audit event, and webhooks are notified.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

import sqlalchemy as sa

from cds_service.domain import now
from cds_service.domain.ecgs import Submission, Withdrawal, WithdrawalRequest, ecg_id_of
from cds_service.domain.lifecycle import Changes, Lifecycle, Version
from cds_service.domain.patients import Patient, conflicts
from cds_service.store import audit, ecgs, jobs, patients, reports
from cds_service.usecases import adt, merges
from cds_service.usecases.callers import RequestContext
from cds_service.usecases.records import ecg_at
from cds_service.webhooks.notifications import announce_correction
from cds_service.webhooks.reports import queue_report


def keys_to_lock(message: Submission | WithdrawalRequest) -> list[str]:
    """Return the keys to lock, so that two messages about one ECG are applied in turn."""
    source = message.source
    return [message.patient.id, *(source.labels if source.from_ehr else source.identifiers)]


def withdraw(
    ctx: RequestContext, withdrawal: WithdrawalRequest, keep: Collection[str] = ()
) -> list[ecgs.StoredEcg]:
    """Withdraw the ECG that its sender says was entered in error, and return the ECGs matched.

    `keep` holds the jobs of ECGs that the same message also contains as valid. Those are spared.
    """
    with ctx.app.database.writing() as db:
        patients.lock_keys(db, keys_to_lock(withdrawal))
        return entered_in_error(db, ctx.agent, withdrawal, keep)


def entered_in_error(
    db: sa.Connection, agent: str, withdrawal: WithdrawalRequest, keep: Collection[str] = ()
) -> list[ecgs.StoredEcg]:
    """Do as `withdraw` does, within a transaction that holds the locks."""
    identities = patients.chart_of(db, withdrawal.patient).identities_of(withdrawal.patient)
    message = _version(withdrawal, None)
    same_content = [
        ecg_id_of(identity, withdrawal.effective, withdrawal.content_hash)
        for identity in identities
    ]
    lifecycle = _lifecycle(db, identities, message, same_content)
    if lifecycle.is_early(message):
        ecgs.add_version(db, message)

    changes, kept = lifecycle.on_error(message), jobs.ecgs_of(db, keep)
    matched = [ecg.id for ecg in lifecycle.described_by(message)]
    for ecg_id in matched:
        if _add_to_history(db, replace(message, ecg_id=ecg_id)) and ecg_id in changes.keys() - kept:
            _apply(db, agent, {ecg_id: changes[ecg_id]})
    return ecgs.among(db, identities, matched)


def apply_ecg_message(
    db: sa.Connection,
    agent: str,
    identities: Sequence[Patient],
    submission: Submission,
    stored: ecgs.StoredEcg,
    *,
    is_new: bool,
) -> ecgs.StoredEcg:
    """Apply a message that carries an ECG, and return that ECG, which may now be withdrawn."""
    ecg_id, source = stored.ecg.id, submission.source
    message = _version(submission, ecg_id)
    related = ecgs.corrected_or_retracted(db, identities, submission.content_hash)
    if not (related or stored.withdrawn or source.corrects or source.number is not None):
        # Most ECGs have nothing to do with a correction, and need no further query.
        _add_to_history(db, message)
        return stored

    lifecycle = _lifecycle(db, identities, message, [ecg_id, *filter(None, related)])
    if not _add_to_history(db, message):
        return stored
    (before,) = (history for history in lifecycle.ecgs if history.id == ecg_id)
    changes, early = lifecycle.on_ecg(message, before, is_new=is_new)
    if early and changes.get(ecg_id) is Withdrawal.ENTERED_IN_ERROR:
        # The withdrawal that came early has found its ECG, so a repeat of it must change nothing.
        _add_to_history(db, replace(early, ecg_id=ecg_id))
    _apply(db, agent, changes)
    return replace(stored, withdrawn=changes.get(ecg_id, stored.withdrawn))


def retract(ctx: RequestContext, ecg_id: str) -> None:
    """Withdraw an ECG or an alarm that an operator says is not its patient's."""
    with ctx.app.database.writing() as db:
        patient = _locked(db, ctx.site, ecg_id).patient
        identities = patients.identities_of(db, patient)
        corrected = filter(None, ecgs.corrected_or_retracted(db, identities, None))
        histories = ecgs.histories(db, ctx.site, {ecg_id, *corrected})
        changes: Changes = {ecg_id: Withdrawal.WRONG_PATIENT}
        if ecg := next((history for history in histories if history.id == ecg_id), None):
            person = {identity.id for identity in identities}
            changes = Lifecycle(person, histories).on_retraction(ecg)
        _apply(db, ctx.agent, changes)


def reinstate(ctx: RequestContext, ecg_id: str) -> None:
    """Undo an ECG's withdrawal, whatever its reason, at an operator's request."""
    with ctx.app.database.writing() as db:
        _locked(db, ctx.site, ecg_id)
        _apply(db, ctx.agent, {ecg_id: None})


def _locked(db: sa.Connection, site: str, ecg_id: str) -> ecgs.StoredEcg:
    """Return an ECG, after locking its patient and its labels."""
    stored = ecg_at(db, site, ecg_id)
    labels = (label for history in ecgs.histories(db, site, [ecg_id]) for label in history.labels)
    patients.lock_keys(db, [stored.patient.id, *labels])
    return stored


def _version(message: Submission | WithdrawalRequest, ecg_id: str | None) -> Version:
    return Version(
        message.patient.id, ecg_id, message.effective, message.content_hash, message.source, now()
    )


def _lifecycle(
    db: sa.Connection, identities: Sequence[Patient], message: Version, ecg_ids: Iterable[str]
) -> Lifecycle:
    """Load these ECGs, and those that share an id or an identifier with the message."""
    wanted = {*ecg_ids, *message.source.ids, *ecgs.sharing_a_label(db, identities, message)}
    histories = ecgs.histories(db, identities[0].site, wanted)
    return Lifecycle(
        {identity.id for identity in identities},
        histories,
        ecgs.unmatched_withdrawals(db, identities),
    )


def _add_to_history(db: sa.Connection, version: Version) -> bool:
    """Add a message to its ECG's history. Return False if it was seen before."""
    assert version.ecg_id
    is_new = ecgs.add_labels(db, version.ecg_id, version.source)
    if is_new:
        ecgs.add_version(db, version)
    return is_new


def _apply(db: sa.Connection, agent: str, changes: Changes) -> None:
    """Withdraw or restore ECGs, with an audit event and any webhooks for each."""
    found = filter(None, (ecgs.find(db, ecg_id) for ecg_id in changes))
    # Workers lock patients in this order too, while they announce findings.
    for stored in sorted(found, key=lambda ecg: ecg.patient.id):
        if (reason := changes[stored.ecg.id]) is stored.withdrawn:
            continue
        patients.lock(db, stored.patient)
        change = ecgs.set_withdrawal(db, stored.ecg.id, reason)
        action = audit.Action.WITHDRAW if reason else audit.Action.REINSTATE
        entity = f"Observation/{stored.ecg.id} {reason or ''}".strip()
        audit.record(db, agent, action, stored.patient, entity)
        report = reports.note_withdrawal(db, stored.ecg.id)
        announce_correction(db, stored, report, reason, change)
        if report:
            queue_report(db, stored.patient.site, report.id)


def demographic_conflicts(ctx: RequestContext, source: Patient, target: Patient) -> list[str]:
    """Name the facts, of birth date and sex, on which two patients' records disagree."""
    with ctx.app.database.reading() as db:
        return conflicts(*(patients.chart_of(db, patient).context for patient in (source, target)))


def set_merged(ctx: RequestContext, source: Patient, target: Patient, *, merged: bool) -> bool:
    """Merge `source` into `target` or undo that, and say whether anything changed.

    No ECG or chart moves. While they are merged, each identity finds what is stored under the
    other.
    """
    with ctx.app.database.writing() as db:
        merges.lock(db, ctx.site, [source, target])
        has_changed = merges.merge_or_unmerge(db, ctx.agent, source, target, merged=merged)
        for patient in source, target:  # One person has one bed, and two may have one each.
            adt.update_stays(db, patient)
        return has_changed
