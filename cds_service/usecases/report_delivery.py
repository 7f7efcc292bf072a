"""Use case: send a report's current version to an EHR, under that EHR's own patient.

- Only an identity in one of the destination's patient systems is sent. After a merge, that of the
  patient who survives comes first.
- Each later version goes to the identity that got the earlier one, so no copy is left behind.
- If that identity is no longer the patient's, as after an unmerge, the report is retracted there.
  Only then is it sent under the right one. The same goes for an identity that the destination has
  always declined, once a merge has given the patient a better one.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import msgspec

from cds_service.domain import derive_id
from cds_service.domain.demographics import Demographics
from cds_service.domain.destinations import Destination, FhirServer, Hl7Receiver
from cds_service.domain.ecgs import Withdrawal
from cds_service.domain.patients import Patient
from cds_service.domain.reports import Report, ReportStatus
from cds_service.fhir import wire
from cds_service.fhir.diagnostic_report import write_diagnostic_report
from cds_service.outbound import as_base, is_within
from cds_service.store import audit, blobs, demographics, ecgs, patients, reports, webhooks
from cds_service.store.webhooks import Delivery, Sent
from cds_service.usecases.context import AppContext
from cds_service.usecases.report_pdf import pdf_of
from cds_service.webhooks import mllp, oru
from cds_service.webhooks.errors import (
    DeclinedError,
    DeliveryError,
    NotNeededError,
    RefusedError,
    UnknownPatientError,
)
from cds_service.webhooks.fhir_client import FhirClient
from cds_service.webhooks.segments import can_encode
from cds_service.webhooks.sender import AGENT, REPORT_LEASE, REPORT_TIMEOUT_S, Send
from cds_service.webhooks.smart import AccessTokens


class _About(wire.Element):
    subject: wire.Reference | None = None


def report_sender(app: AppContext) -> Send:
    tokens = AccessTokens()
    return lambda destination, delivery: _Attempt(app, tokens, destination, delivery).run()


class _Attempt:
    def __init__(
        self, app: AppContext, tokens: AccessTokens, destination: Destination, delivery: Delivery
    ) -> None:
        assert destination.ehr
        self._app, self._tokens, self._delivery = app, tokens, delivery
        self._url, self._ehr = destination.url, destination.ehr

    def run(self) -> None:
        with self._app.database.reading() as db:
            report = reports.find(db, self._delivery.ecg_id)
            assert report
            ranks = patients.identities_by_rank(db, report.patient)
        systems = self._ehr.patient_systems
        usable = [identity for identity in ranks if identity.system in systems]
        usable.sort(key=lambda identity: (ranks[identity], systems.index(identity.system)))

        sent = self._delivery.sent
        subject = sent.subject if sent else None
        may_stay = usable[:1] if sent and sent.is_declined else usable
        if sent and not report.withdrawn and subject not in may_stay:
            retraction = replace(report, patient=sent.subject, withdrawn=Withdrawal.WRONG_PATIENT)
            with suppress(NotNeededError):
                self._send(retraction, sent.subject)
            self._note(None)
            subject = None
        if not subject and report.withdrawn:
            raise NotNeededError("retracted before it was sent")
        if not (subject or report.signature or self._ehr.takes_preliminary):
            raise NotNeededError("preliminary")
        if not report.withdrawn:
            self._check_patient(report, usable)
        elif subject and subject not in usable:
            report = replace(report, patient=subject)  # Its PDF must name nobody else.
        self._send(report, subject or usable[0])

    def _check_patient(self, report: Report, usable: Sequence[Patient]) -> None:
        if report.patient.system and report.chart.disputed:
            raise UnknownPatientError("two patients with different birth dates have this number")
        if not usable:
            raise UnknownPatientError("the patient has no record number of this destination")
        if not report.patient.system and self._names_another_server(report):
            raise UnknownPatientError("the ECG names a patient of another FHIR server")

    def _names_another_server(self, report: Report) -> bool:
        """Say whether the ECG's subject was an absolute reference, and not to the site's EHR.

        Only the id of such a reference is stored as the patient, so the Observation is read again.
        """
        bases = [self._app.settings.ehr_fhir_url_of(report.patient.site)]
        if isinstance(self._ehr, FhirServer) and "" in self._ehr.patient_systems:
            bases.append(self._url)
        with self._app.database.reading() as db:
            stored = ecgs.find(db, report.id)
            if not (any(bases) and stored) or stored.purged:
                return False
            subject = msgspec.json.decode(blobs.get(db, stored.observation), type=_About).subject
        url = ((subject and subject.reference) or "").strip()
        return "://" in url and not any(
            is_within(url, as_base(base) or base) for base in filter(None, bases)
        )

    def _send(self, report: Report, subject: Patient) -> None:
        with self._app.database.reading() as db:
            who = demographics.of(db, self._app.settings, subject)
        before = self._delivery.sent
        try:
            if isinstance(self._ehr, FhirServer):
                self._send_fhir(self._ehr, report, who)
            else:
                self._send_hl7(self._ehr, report, who)
        except DeclinedError:
            if (sent := self._delivery.sent) and (before is None or before.is_declined):
                self._note(replace(sent, is_declined=True))
                if report.withdrawn:
                    raise NotNeededError("retracted before it was accepted") from None
            raise

    def _send_hl7(self, receiver: Hl7Receiver, report: Report, who: Demographics) -> None:
        subject, delivery = who.patient, self._delivery
        if not can_encode(subject.value, receiver.charset):
            raise UnknownPatientError(f"the record number cannot be written in {receiver.charset}")
        # Retries share an id, so that a receiver can drop a repeat. MSH-10 has 20 characters.
        control_id = derive_id(delivery.id, delivery.revision, subject.id).replace("-", "")[:20]
        zone = self._app.settings.time_zone_of(subject.site)
        with self._app.database.reading() as db:
            stored = ecgs.find(db, report.id)
        # Under another record number, the same order number may be someone else's.
        order = stored.order if stored and stored.patient == subject else None
        # Connecting comes first, so that an outage renders no PDF and counts as nothing sent.
        with mllp.connect(self._url, receiver, REPORT_TIMEOUT_S) as connection:
            pdf = self._pdf(report)
            message = oru.write_oru(report, who, receiver, control_id, zone, pdf, order)
            self._note(Sent(subject, report.version), report, message)
            mllp.send(connection, message, control_id)

    def _send_fhir(self, server: FhirServer, report: Report, who: Demographics) -> None:
        with self._app.database.reading() as db:
            key = webhooks.keys_by_algorithm(db)[server.algorithm]
        client = FhirClient(self._url, server, key, self._tokens)
        filed = client.find_report(report.id)
        if report.withdrawn and filed:
            patient = Patient(report.patient.site, client.subject_of(filed))
        elif who.patient.system in server.patient_systems:
            # A retraction is created too, so that an earlier request that is late creates nothing.
            patient = client.patient_for(who)
        else:
            return
        if filed and filed.status != ReportStatus.WITHDRAWN:
            holder = client.subject_of(filed)
            if holder != patient.value and client.surviving_id(holder) != patient.value:
                raise RefusedError("the server has this report under another patient")

        root, pdf = self._app.settings.public_url, self._pdf(report)
        written = write_diagnostic_report(report, root, for_ehr=True, patient=patient, pdf=pdf)
        resource: dict[str, Any] = msgspec.json.decode(written)
        if patient != report.patient or "" not in server.patient_systems:
            resource.pop("encounter", None)  # Its id may be another server's.
        self._note(Sent(who.patient, report.version), report, written)
        if not (filed and (filed.status, filed.issued) == (resource["status"], resource["issued"])):
            client.write_report(report.id, resource, filed)

    def _pdf(self, report: Report) -> bytes | None:
        return pdf_of(self._app, report) if self._ehr.takes_pdf else None

    def _note(self, sent: Sent | None, report: Report | None = None, content: bytes = b"") -> None:
        """Commit and audit what is about to be sent, since the answer may be lost."""
        delivery = self._delivery
        with self._app.database.writing() as db:
            if not webhooks.note_sent(db, delivery, sent, REPORT_LEASE):
                raise DeliveryError("changed during the attempt")
            was_sent = delivery.sent and replace(delivery.sent, is_declined=False) == sent
            if report and not (was_sent and delivery.attempts > 1):
                entity = (
                    f"DiagnosticReport/{report.id} version {report.version} {report.status}"
                    f" sent to {delivery.webhook}"
                )
                stored = patients.with_id(db, delivery.patient_id)
                audit.record(db, AGENT, audit.Action.NOTIFY, stored, entity, content)
        self._delivery = replace(delivery, sent=sent)
