"""A verdict on its way to an alarm manager, and the codes by which HL7 v2 messages carry it."""

from dataclasses import dataclass
from datetime import datetime

from cds_service.domain.ecgs import MonitorOrigin
from cds_service.domain.patients import Patient
from inference.alarms.alarm import Verdict

VERDICT_CODE = "ECG_CDS_VERDICT"
"""OBX-3 of the row that has the verdict."""
SUPPRESSED = "Suppressed"
"""The status in PRT-3 by which an alarm manager confirms that it held an alarm back."""
REHEARSAL = "urn:ecg-cds:rehearsal"
"""The identifier system of the made-up patients of `replay`, which is told their verdicts."""


@dataclass(frozen=True, slots=True)
class VerdictNotice:
    """What the outbox holds of a verdict. It has no patient's name, since a purge erases those.

    `time` is the moment that was judged, if the alarm had a time of day. An alarm that came over
    FHIR has no `origin`, and is known to its sender by `alarm_id`, in `alarm_id_system`.
    """

    assessment_id: str
    patient: Patient
    alarm: str
    unit: str | None
    time: datetime | None
    origin: MonitorOrigin | None
    alarm_id: str
    alarm_id_system: str
    verdict: Verdict
    true_probability: float | None
    reasons: list[str]
    suppress_until: datetime | None
