"""Where the outbox sends to: a site's webhooks, EHRs and alarm managers."""

from dataclasses import dataclass, field
from typing import Literal

import msgspec

REPORT = "report"
"""The one event of a destination that takes reports."""
VERDICT = "verdict"
"""The one event of an alarm manager."""

Algorithm = Literal["RS384", "ES384"]
Charset = Literal["utf-8", "latin-1", "ascii"]

DEFAULT_SCOPE = "system/Patient.rs system/DiagnosticReport.crus"


class _Ehr(msgspec.Struct, frozen=True, kw_only=True):
    """`patient_systems` are the identifier systems in which the EHR knows its patients.

    The empty one says that the site's FHIR ids are this EHR's. No other identity is ever sent.
    """

    patient_systems: tuple[str, ...]
    takes_preliminary: bool = False
    takes_pdf: bool = True


class FhirServer(_Ehr, frozen=True, kw_only=True, tag="fhir"):
    """A FHIR server, at which this service is registered as a SMART backend service."""

    client_id: str
    token_url: str
    scope: str = DEFAULT_SCOPE
    algorithm: Algorithm = "RS384"


class Hl7Receiver(_Ehr, frozen=True, kw_only=True, tag="hl7"):
    """A receiver of HL7 v2 over MLLP. The `tls_` fields are paths, on every host that sends.

    `authority` is its name for the patient system in PID-3.4, if that is not the system itself.
    """

    authority: str | None = None
    sending_facility: str = ""
    receiving_application: str = ""
    receiving_facility: str = ""
    charset: Charset = "utf-8"
    tls_ca: str | None = None
    tls_cert: str | None = None
    tls_key: str | None = None


class AlarmManager(Hl7Receiver, frozen=True, kw_only=True, tag="alarm-manager"):
    """A receiver of verdicts. It is told the patient as the alarm named them, in any system."""

    patient_systems: tuple[str, ...] = ()


Ehr = FhirServer | Hl7Receiver | AlarmManager


@dataclass(frozen=True, slots=True)
class Destination:
    """A webhook with its signing `secret`, or else the settings of another receiver, in `ehr`.

    One with no `events` is removed.
    """

    site: str
    name: str
    url: str = field(repr=False)
    secret: str = field(repr=False)
    events: list[str]
    ehr: Ehr | None = None

    @property
    def takes_reports(self) -> bool:
        return self.ehr is not None and not isinstance(self.ehr, AlarmManager)
