"""Writes a verdict as an IHE PCD-04 (Report Alert) message, an HL7 v2.6 ORU^R40.

It is an `update` to the monitor's alarm, which OBR-29 names. Its standard rows repeat what the
monitor last reported, and never depend on the verdict. So an alarm manager that ignores our own
rows sees no new alarm, and no change in this one.
"""

from collections.abc import Iterator

from cds_service import hl7v2
from cds_service.domain import now
from cds_service.domain.destinations import AlarmManager
from cds_service.domain.ecgs import QuotedAlarm
from cds_service.domain.names import PersonName
from cds_service.domain.verdicts import VERDICT_CODE, VerdictNotice
from cds_service.fhir.observations import MDC_CODE_BY_ALARM, MDC_EVT_ALARM
from cds_service.webhooks.segments import Fields, FieldWriter, segment

_PROFILE = "IHE_PCD_ACM_001^IHE PCD^1.3.6.1.4.1.19376.1.6.1.4.1^ISO"
_ALARM = f"{MDC_EVT_ALARM}^MDC_EVT_ALARM^MDC"
_PHASE, _STATE = "68481^MDC_ATTR_EVENT_PHASE^MDC", "68482^MDC_ATTR_ALARM_STATE^MDC"
# Older receivers know a standard row by the last part of its OBX-4, so ours are well past those.
_FIRST_OWN_FACET = 101


def write_verdict(
    notice: VerdictNotice, alarm: QuotedAlarm | None, name: PersonName | None, manager: AlarmManager
) -> bytes:
    """Return the message. Raise `UnicodeEncodeError` if a quoted field does not fit its charset.

    `alarm` is what the monitor last reported. There is none for an alarm that came over FHIR.
    MSH-10 is the assessment's id, so retries share it and a receiver can drop a repeat.
    """
    writer, written_at = FieldWriter(manager), hl7v2.write_time(now())
    alarm = alarm or _as_quoted(notice, writer)
    header = {
        **writer.header(notice.assessment_id),
        7: written_at,
        9: "ORU^R40^ORU_R40",
        11: alarm.processing_id or "P",
        12: "2.6",
        15: "AL",
        16: "NE",
        21: _PROFILE,
    }
    request = {1: "1", 3: f"{notice.assessment_id}^{hl7v2.APPLICATION}", 4: _ALARM}
    parent = alarm.parent or writer.text(notice.alarm_id)
    summary = f"Automated, unconfirmed verdict: {notice.verdict}. {notice.reasons[0]}"
    event, *others = (
        segment("OBX", {1: str(number), **row, 11: "F"})
        for number, row in enumerate(_rows(notice, alarm, writer), 1)
    )
    segments = [
        segment("MSH", header, first=2),
        segment("PID", {3: alarm.identifiers, 5: writer.name(name), 7: alarm.born, 8: alarm.sex}),
        segment("PV1", {2: alarm.patient_class or "U", 3: alarm.location, 19: alarm.visit_number}),
        segment("OBR", {**request, 7: written_at, 29: f"^{parent}"}),
        event,
        segment("NTE", {1: "1", 3: writer.text(summary)}),
        *others,
    ]
    return "".join(segments).encode(manager.charset)


def _as_quoted(notice: VerdictNotice, writer: FieldWriter) -> QuotedAlarm:
    """Describe an alarm that came over FHIR. It has no state, since its end is never reported."""
    patient, system = notice.patient, notice.alarm_id_system
    authority = f"^^^{writer.authority(patient.system)}" if patient.system else ""
    issuer = f"&{writer.authority(system)}" if system else ""
    return QuotedAlarm(
        identifiers=hl7v2.escape(patient.value) + authority,
        location=hl7v2.escape(notice.unit or ""),
        parent=hl7v2.escape(notice.alarm_id) + issuer,
        state="",
    )


def _rows(notice: VerdictNotice, alarm: QuotedAlarm, writer: FieldWriter) -> Iterator[Fields]:
    """Yield the standard rows in the order of their facets, and then our own."""
    quoted = {facet: dict(fields) for facet, fields in alarm.rows.items()}
    judged_at = hl7v2.write_time(notice.time) if notice.time else None
    code = f"{MDC_CODE_BY_ALARM.get(notice.alarm, MDC_EVT_ALARM)}^^MDC"
    event: Fields = quoted.get("event") or {
        2: "ST",
        3: code,
        4: "1.0.0.0.1",
        5: notice.alarm,
        14: judged_at,
    }
    path = (event.get(4) or "1.0.0.0").removesuffix(".1")

    yield event
    if "source" in quoted:
        yield quoted["source"]
    yield {2: "ST", 3: _PHASE, 4: f"{path}.3", 5: "update"}
    if alarm.state:
        yield {2: "ST", 3: _STATE, 4: f"{path}.4", 5: alarm.state}
    yield from (quoted[each] for each in ("inactivation", "priority", "type") if each in quoted)
    own = _own_rows(notice, alarm, writer)
    for facet, (kind, label, value) in enumerate(own, _FIRST_OWN_FACET):
        if value:
            yield {2: kind, 3: f"{label}^L", 4: f"{path}.{facet}", 5: value, 14: judged_at}


def _own_rows(
    notice: VerdictNotice, alarm: QuotedAlarm, writer: FieldWriter
) -> Iterator[tuple[str, str, str | None]]:
    """Yield the type, the code with its name, and the value of each row."""
    # A message that is sent late must not allow a suppression that has run out.
    until = notice.suppress_until
    expiry = hl7v2.write_time(until) if until and now() < until else None
    probability = None if notice.true_probability is None else f"{notice.true_probability:.4f}"
    yield "ST", f"{VERDICT_CODE}^Verdict", notice.verdict.value
    yield "ST", "ECG_CDS_SUPPRESS^May be held back", "Y" if expiry else "N"
    yield "DTM", "ECG_CDS_SUPPRESS_UNTIL^May be held back until", expiry
    yield "NM", "ECG_CDS_PROBABILITY^Probability that the alarm is true", probability
    yield "EI", "ECG_CDS_INDICATION^Indication judged", alarm.indication
    for reason in notice.reasons:
        yield "TX", "ECG_CDS_REASON^Reason", writer.text(reason)
