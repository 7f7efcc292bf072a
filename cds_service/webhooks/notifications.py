"""Puts events in the outbox, each in the same transaction as the change that it reports."""

import json
from collections.abc import Collection, Mapping
from contextlib import suppress
from datetime import datetime, timedelta

import msgspec
import sqlalchemy as sa

from cds_service import narrative
from cds_service.domain import derive_id, now
from cds_service.domain.assessments import AlarmAssessment, Assessment, Urgency
from cds_service.domain.changes import Changes
from cds_service.domain.destinations import VERDICT, Destination
from cds_service.domain.ecgs import Withdrawal
from cds_service.domain.patients import Patient
from cds_service.domain.reports import Report, ReportStatus
from cds_service.domain.verdicts import VerdictNotice
from cds_service.fhir import wire
from cds_service.fhir.risk_assessment import as_served
from cds_service.fhir.subjects import reference_to
from cds_service.store import assessments, blobs, ecgs, webhooks
from cds_service.store.database import after_commit
from cds_service.webhooks import FINDINGS, Event, envelope, sender

RETRY_FOR = timedelta(hours=24)
# By then the alarm has long been sounded, and retries would only delay newer verdicts.
RETRY_VERDICTS_FOR = timedelta(minutes=10)
OVER_READ = "over-read"

_EVENTS = {Urgency.CRITICAL: Event.ECG_CRITICAL, Urgency.WARNING: Event.ECG_WARNING}


def enqueue_event(
    db: sa.Connection,
    event: Event,
    patient: Patient,
    ecg_id: str,
    data: Mapping[str, object],
    *,
    key: object = None,
    to: Collection[str] | None = None,
) -> None:
    """Queue an event for the site's webhooks that subscribe to it, or else for those in `to`.

    Sending starts when the transaction commits, and is retried for `RETRY_FOR`. A webhook gets each
    type of event about an ECG once for each `key`.
    """
    for webhook in webhooks.in_force(db, patient.site):
        if event in webhook.events if to is None else webhook.name in to:
            body = _body(event, patient, ecg_id, data)
            _enqueue(db, webhook, event, patient, ecg_id, body, key, RETRY_FOR)


def _body(event: Event, patient: Patient, ecg_id: str, data: Mapping[str, object]) -> bytes:
    about = {"subject": reference_to(patient), "observation": f"Observation/{ecg_id}"}
    return envelope(event, patient.site, {**about, **data})


def _enqueue(
    db: sa.Connection,
    destination: Destination,
    event: str,
    patient: Patient,
    ecg_id: str,
    body: bytes,
    key: object,
    within: timedelta,
) -> None:
    delivery = webhooks.Delivery(
        id=derive_id(destination.name, event, ecg_id, key),
        site=patient.site,
        webhook=destination.name,
        event=str(event),
        patient_id=patient.id,
        ecg_id=ecg_id,
        body=body,
        expires_at=now() + within,
    )
    if webhooks.add_delivery(db, delivery):
        after_commit(db, sender.wake)


def has_subscriber(db: sa.Connection, site: str, *events: str) -> bool:
    """Say whether any of a site's destinations subscribes to one of these events."""
    return any(event in each.events for each in webhooks.in_force(db, site) for event in events)


def announce_findings(
    db: sa.Connection, patient: Patient, assessment: Assessment, changes: Changes, *, is_old: bool
) -> None:
    """Announce each warning or critical card that an ECG would raise. The patient must be locked.

    An ECG `is_old` if the patient has one from more than a year later.
    """
    # The keys let a reanalysis announce a new finding with the same urgency as an earlier one.
    analysis_id, urgency = assessment.analysis.id, changes.urgency_of(assessment)
    if urgency in _EVENTS:
        headline = narrative.headline_with(changes, assessment)
        data: dict[str, object] = {"topic": headline.topic, "headline": str(headline)}
        if changes.previous and changes.warnings:
            data["changes"] = [warning.text for warning in changes.warnings]
            data["comparedWith"] = {
                "observation": f"Observation/{changes.previous.id}",
                "time": changes.previous.effective,
            }
        key: object = analysis_id if assessment.urgency else (analysis_id, headline.code)
        _announce(db, _event_of(urgency, is_old=is_old), patient, assessment, data, key)
    if (dangers := assessment.device_dangers) and not is_old:
        data = {"topic": narrative.DEVICE_TOPIC, "headline": " ".join(d.text for d in dangers)}
        key = narrative.DEVICE_TOPIC, [danger.code for danger in dangers]
        if review_number := assessment.analysis.review_number:
            key = key, review_number
        _announce(db, Event.ECG_WARNING, patient, assessment, data, key)


def refute_findings(
    db: sa.Connection, patient: Patient, assessment: Assessment, changes: Changes, *, is_old: bool
) -> None:
    """Replace what was announced about an ECG with a reader's findings.

    A webhook gets either the new finding or a withdrawal. With both, their order would matter.
    """
    ecg_id, urgency = assessment.analysis.ecg.id, changes.urgency_of(assessment)
    events = [_event_of(urgency, is_old=is_old)] if urgency else []
    events += [Event.ECG_WARNING] if assessment.device_dangers and not is_old else []
    told = webhooks.cancel_deliveries(db, ecg_id, FINDINGS)
    told -= {w.name for w in webhooks.in_force(db, patient.site) if set(events) & set(w.events)}
    if events:
        webhooks.cancel_deliveries(db, ecg_id, [Event.ECG_WITHDRAWN])
    data = {"reason": OVER_READ, "headline": str(narrative.headline_with(changes, assessment))}
    enqueue_event(db, Event.ECG_WITHDRAWN, patient, ecg_id, data, key=assessment.id, to=told)
    announce_findings(db, patient, assessment, changes, is_old=is_old)


def _event_of(urgency: Urgency, *, is_old: bool) -> Event:
    """An old finding is no emergency, as on its card."""
    return Event.ECG_WARNING if is_old else _EVENTS[urgency]


def _announce(
    db: sa.Connection,
    event: Event,
    patient: Patient,
    assessment: Assessment,
    data: Mapping[str, object],
    key: object,
) -> None:
    stored, ecg_id = assessments.find_stored(db, assessment.id), assessment.analysis.ecg.id
    assert stored
    severity, resource = assessment.finding.severity.value, json.loads(stored.resource)
    status = ReportStatus.of(assessment.finding).value
    data = {"severity": severity, "reportStatus": status, **data, "riskAssessment": resource}
    enqueue_event(db, event, patient, ecg_id, data, key=key)
    if stored.withdrawn:
        webhooks.cancel_deliveries(db, ecg_id, FINDINGS)


def announce_correction(
    db: sa.Connection,
    stored: ecgs.StoredEcg,
    report: Report | None,
    reason: Withdrawal | None,
    change: int,
) -> None:
    """Send a withdrawal to the webhooks that were sent the finding, or resend a reinstated one.

    A finding that a reader has refuted is not sent again.
    """
    patient, ecg_id = stored.patient, stored.ecg.id
    if reason:
        recipients = webhooks.cancel_deliveries(db, ecg_id, FINDINGS)
        enqueue_event(
            db, Event.ECG_WITHDRAWN, patient, ecg_id, {"reason": reason}, key=change, to=recipients
        )
    elif body := webhooks.latest_body(db, ecg_id, FINDINGS):
        message = json.loads(body)
        if report and report.finding.overruled and not report.assessment.urgency:
            return
        webhooks.cancel_deliveries(db, ecg_id, [Event.ECG_WITHDRAWN])
        enqueue_event(db, Event(message["type"]), patient, ecg_id, message["data"], key=change)


class _SenderIds(msgspec.Struct, omit_defaults=True):
    """The id and identifiers that the sender gave an Observation."""

    id: object = None
    identifier: object = None

    @property
    def first(self) -> tuple[str, str]:
        """The system and value of the first identifier, or else no system and the id."""
        with suppress(msgspec.ValidationError):
            for each in msgspec.convert(self.identifier, list[wire.Identifier]):
                if each.value:
                    return each.system or "", each.value
        return "", str(self.id or "")


def has_verdict_subscriber(db: sa.Connection, site: str) -> bool:
    """Say whether a webhook or an alarm manager takes a site's verdicts."""
    return has_subscriber(db, site, Event.ALARM_VERDICT, VERDICT)


def announce_verdict(
    db: sa.Connection, assessment: AlarmAssessment, stored_assessment: assessments.StoredAssessment
) -> None:
    """Queue an alarm's verdict, with the ids by which each receiver can match it to the alarm."""
    patient, ecg = stored_assessment.patient, assessment.analysis.ecg
    writers = {Event.ALARM_VERDICT: _verdict_event, VERDICT: _verdict_notice}
    for destination in webhooks.in_force(db, patient.site):
        for event in writers.keys() & destination.events:
            body = writers[event](db, assessment, stored_assessment)
            key = stored_assessment.id
            _enqueue(db, destination, event, patient, ecg.id, body, key, RETRY_VERDICTS_FOR)


def _verdict_event(
    db: sa.Connection, assessment: AlarmAssessment, stored_assessment: assessments.StoredAssessment
) -> bytes:
    ecg, until = assessment.analysis.ecg, assessment.suppress_until
    assert ecg.alarm
    if origin := ecg.alarm.origin:
        sender_ids: dict[str, object] = {
            "id": origin.alarm_id,
            "indication": origin.indication,
            "messageId": origin.message_id,
            "phase": origin.phase,
            "bed": origin.bed,
        }
    else:
        sender_ids = msgspec.to_builtins(_sender_ids(db, ecg.id))
    data = {
        "alarm": {
            "type": ecg.alarm.name,
            "time": ecg.effective,
            "unit": ecg.alarm.unit,
            **sender_ids,
        },
        "verdict": assessment.triage.verdict.value,
        "suppress": until is not None,
        "suppressUntil": msgspec.to_builtins(until),
        "riskAssessment": json.loads(as_served(stored_assessment)),
    }
    return _body(Event.ALARM_VERDICT, stored_assessment.patient, ecg.id, data)


def _verdict_notice(
    db: sa.Connection, assessment: AlarmAssessment, stored_assessment: assessments.StoredAssessment
) -> bytes:
    ecg, triage = assessment.analysis.ecg, assessment.triage
    assert ecg.alarm
    origin = ecg.alarm.origin or None
    if origin:
        system, alarm_id = "", origin.alarm_id or origin.message_id
    else:
        system, alarm_id = _sender_ids(db, ecg.id).first
    notice = VerdictNotice(
        assessment_id=assessment.id,
        patient=stored_assessment.patient,
        alarm=ecg.alarm.name,
        unit=ecg.alarm.unit,
        time=datetime.fromisoformat(ecg.effective or "") if ecg.has_time_of_day else None,
        origin=origin,
        alarm_id=alarm_id or ecg.id,  # A message with no OBR-29 would start a new alarm.
        alarm_id_system=system,
        verdict=triage.verdict,
        true_probability=triage.true_probability,
        reasons=narrative.located_reasons(triage),
        suppress_until=assessment.suppress_until,
    )
    return msgspec.json.encode(notice)


def _sender_ids(db: sa.Connection, ecg_id: str) -> _SenderIds:
    stored = ecgs.find(db, ecg_id)
    assert stored
    return msgspec.json.decode(blobs.get(db, stored.observation), type=_SenderIds)
