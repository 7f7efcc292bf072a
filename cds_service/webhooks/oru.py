"""Writes an ECG's report as an HL7 v2.5.1 ORU^R01.

Every version of a report has the same OBX segments. So a receiver that updates them one by one,
rather than replacing the whole result, is left with no stale value or statement.
"""

import base64
from collections.abc import Iterator
from datetime import datetime, tzinfo

from cds_service import hl7v2
from cds_service.domain import now
from cds_service.domain.demographics import Demographics
from cds_service.domain.destinations import Hl7Receiver
from cds_service.domain.ecgs import Hl7Order
from cds_service.domain.reports import Report, ReportStatus
from cds_service.fhir import diagnostic_report
from cds_service.webhooks.segments import NULL, Fields, FieldWriter, can_encode, segment
from inference.statements import Severity, Statement

# OBR-25 from HL7 table 0123, and OBX-11 from table 0085, where W is "posted as wrong".
_STATUSES = {
    ReportStatus.PRELIMINARY: ("P", "P"),
    ReportStatus.FINAL: ("F", "F"),
    ReportStatus.CORRECTED: ("C", "C"),
    ReportStatus.WITHDRAWN: ("X", "W"),
}
_NOT_OBTAINED = "X"
# Table 0078. N is never sent: a strip with nothing abnormal is not a normal ECG.
_FLAGS = {Severity.CRITICAL: "AA", Severity.URGENT: "A", Severity.ABNORMAL: "A"}
_SEXES = {"female": "F", "male": "M", None: "U"}
_ECG_STUDY = "11524-6^EKG study^LN"
_IMPRESSION, _NARRATIVE = "8601-7^EKG impression^LN", "18844-1^EKG impression Narrative^LN"


def write_oru(
    report: Report,
    who: Demographics,
    receiver: Hl7Receiver,
    control_id: str,
    zone: tzinfo | None,
    pdf: bytes | None,
    order: Hl7Order | None = None,
) -> bytes:
    """Return the message, with `who.patient` in PID-3 and times in `zone`."""
    writer = _Writer(receiver, zone)
    observations = enumerate(writer.observations(report, pdf), 1)
    placer = {2: writer.quoted(order.placer_number) if order else None}
    visit = writer.visit(order) if order else None
    segments = [
        segment("MSH", writer.header(control_id), first=2),
        segment("PID", writer.patient(who)),
        segment("PV1", visit) if visit else "",
        segment("ORC", {1: "RE", **placer, 3: _order_number(report)}),
        segment("OBR", {**placer, **writer.request(report)}),
        *(segment("OBX", {1: str(number), **fields}) for number, fields in observations),
    ]
    return "".join(segments).encode(receiver.charset)


def _order_number(report: Report) -> str:
    return f"{diagnostic_report.order_number_of(report.id)}^{hl7v2.APPLICATION}"


class _Writer(FieldWriter):
    def __init__(self, receiver: Hl7Receiver, zone: tzinfo | None) -> None:
        super().__init__(receiver)
        self._zone = zone

    def header(self, control_id: str) -> Fields:
        """MSH-15 and MSH-16 are empty, which asks for one acknowledgement in original mode."""
        own = {7: self._time(now()), 9: "ORU^R01^ORU_R01", 11: "P", 12: "2.5.1"}
        return {**super().header(control_id), **own}

    def patient(self, who: Demographics) -> Fields:
        return {
            1: "1",
            3: f"{self.text(who.patient.value)}^^^{self.authority(who.patient.system)}^MR",
            5: self.name(who.name),
            7: f"{who.birth_date:%Y%m%d}" if who.birth_date else None,
            8: _SEXES[who.sex],
        }

    def visit(self, order: Hl7Order) -> Fields | None:
        """PV1-2 is required, and U stands for an unknown class."""
        number = self.quoted(order.visit_number)
        return {1: "1", 2: self.quoted(order.patient_class) or "U", 19: number} if number else None

    def quoted(self, field: str) -> str | None:
        """Return a field as it came, or nothing if the character set would make another of it."""
        return field if can_encode(field, self._receiver.charset) else None

    def request(self, report: Report) -> Fields:
        signature = None if report.withdrawn else report.signature
        studies = diagnostic_report.study_of(report.finding)["coding"]
        return {
            1: "1",
            3: _order_number(report),
            4: "^".join(f"{study['code']}^{self.text(study['display'])}^LN" for study in studies),
            7: self._taken(report),
            22: self._time(report.updated_at),
            24: "EC",
            25: _STATUSES[report.status][0],
            32: f"&{self.text(signature.reader)}" if signature else None,
        }

    def observations(self, report: Report, pdf: bytes | None) -> Iterator[Fields]:
        finding, signature = report.finding, None if report.withdrawn else report.signature
        status = _STATUSES[report.status][1]
        common = {
            11: status,
            14: self._taken(report),
            16: f"^{self.text(signature.reader)}" if signature else None,
        }
        values = dict(diagnostic_report.measurements_of(report))
        for measure in diagnostic_report.measures_for(finding):
            row = common | {2: "NM", 3: f"{measure.loinc}^{self.text(measure.text)}^LN"}
            if measure in values:
                yield row | {5: str(values[measure]), 6: f"{measure.unit}^^UCUM"}
            else:
                yield row | {5: NULL, 11: status if report.withdrawn else _NOT_OBTAINED}

        coded, flag = NULL, None
        if not report.withdrawn:
            coded = "~".join(map(self._coded, finding.statements))
            flag = _FLAGS.get(finding.severity)
        yield common | {2: "CWE", 3: _IMPRESSION, 5: coded, 8: flag}

        lines = "\n".join(diagnostic_report.conclusion_of(report)).splitlines()
        if not report.ecg.effective:
            lines.append("The ECG came without a date. The time shown is that of its arrival.")
        yield common | {2: "FT", 3: _NARRATIVE, 5: self.joined("\\.br\\", lines), 8: flag}
        if pdf:
            data = f"^AP^PDF^Base64^{base64.b64encode(pdf).decode()}"
            yield common | {2: "ED", 3: _ECG_STUDY, 5: data}

    def _coded(self, statement: Statement) -> str:
        """Give the SNOMED CT code if there is one, and then our own, which is local."""
        local = statement.code, statement.text, "L"
        snomed = statement.snomed
        return self.joined("^", (snomed, statement.text, "SCT", *local) if snomed else local)

    def _taken(self, report: Report) -> str:
        effective = report.ecg.effective
        if effective and not report.ecg.has_time_of_day:
            return effective.replace("-", "")
        return self._time(datetime.fromisoformat(effective) if effective else report.ecg.taken_at)

    def _time(self, time: datetime) -> str:
        local = time.astimezone(self._zone)
        return f"{local:%Y%m%d%H%M%S}{local.strftime('%z')[:5]}"
