"""Patients, their charts, and the test of whether two records of a patient conflict."""

import re
from dataclasses import dataclass, field
from datetime import date
from enum import Enum, auto
from functools import lru_cache

from cds_service.domain import derive_id
from cds_service.domain.names import PersonName, StatedName
from knowledge.context import ChartedCondition, PatientContext
from knowledge.drugs import Drug

# The identifier system of a record number that came with no assigning authority.
NO_AUTHORITY = "urn:ecg-cds:no-authority"
# The identifier system of the placeholder for an unnamed patient in a monitored bed.
UNIDENTIFIED = "urn:ecg-cds:unidentified"
# The identifier system under which an alarm is filed when its patient is in conflict.
IN_CONFLICT = "urn:ecg-cds:conflict"

BIRTH_DATE, SEX = "birth date", "sex"

_patient_id = lru_cache(256)(derive_id)  # One request asks for its patient's id dozens of times.


@dataclass(frozen=True, slots=True)
class Patient:
    """One identity of a patient at one site: a FHIR id, or an identifier with its `system`.

    A person may have several identities. `Chart.aliases` links them.
    """

    site: str
    value: str
    system: str = ""

    @property
    def id(self) -> str:
        return _patient_id(self.site, self.system, self.value)

    @property
    def reference(self) -> str:
        """The identity in the form that a search or an upload accepts."""
        return f"{self.system}|{self.value}" if self.system else f"Patient/{self.value}"


class Authority(Enum):
    """Who states a birth date and a sex, which decides whether they may replace the stored ones."""

    SENDER = auto()  # a device, a file's header or a form
    PATIENT_RESOURCE = auto()  # the patient's record under its own id, as a sender passes it on
    EHR = auto()  # that record in a hook call


@dataclass(frozen=True, slots=True)
class ChartUpdate:
    """What one message says about a patient.

    `ended` are the entries that it resolves, refutes or stops. `resent` are the references of all
    its resources, each of which replaces whatever was stored from that resource before.

    `drugs` are its current medications that are on a drug list. They are never stored, since a
    stored list of medications may be stale. `record_numbers` are as on `Chart`.
    """

    context: PatientContext = field(default_factory=PatientContext)
    aliases: tuple[Patient, ...] = ()
    ended: tuple[ChartedCondition, ...] = ()
    resent: frozenset[str] = frozenset()
    authority: Authority = Authority.SENDER
    lists_every_condition: bool = False
    lists_every_medication: bool = False
    drugs: tuple[Drug, ...] = ()
    has_unidentified_drug: bool = False
    name: PersonName | None = None
    record_numbers: tuple[Patient, ...] | None = None

    @property
    def stated_name(self) -> StatedName | None:
        return StatedName(self.name, self.authority is not Authority.SENDER) if self.name else None


@dataclass(frozen=True, slots=True)
class Chart:
    """What is known about a patient. `aliases` are their other identities at the same site.

    `disputed` are identities that share an identifier with this patient but have another birth date
    and sex. They are not linked.

    `name` is that in the patient's own record. `record_numbers` are the identifiers there that are
    fit to be shown, which a passport's number is not, or None if no record has listed any.
    `store.demographics` chooses what to show.
    """

    context: PatientContext = field(default_factory=PatientContext)
    aliases: tuple[Patient, ...] = ()
    disputed: tuple[Patient, ...] = ()
    name: PersonName | None = None
    record_numbers: tuple[Patient, ...] | None = None

    def updated(self, update: ChartUpdate) -> "Chart":
        """Return the chart with an update applied.

        An entry that the update leaves out is kept, unless the update has the complete list.
        """
        known, stated, ended = self.context, update.context, set(update.ended)
        complete = {
            "condition": update.lists_every_condition,
            "medication": update.lists_every_medication,
        }
        kept = {
            entry
            for entry in known.conditions
            if not (entry in ended or entry.source in update.resent or complete.get(entry.entry))
        }
        conditions = sorted(
            set(stated.conditions) | kept, key=lambda c: (c.concept, c.source or "", c.entry)
        )

        kept_measurements = [
            entry for entry in known.measurements if entry.source not in update.resent
        ]
        by_age = sorted([*kept_measurements, *stated.measurements], key=lambda entry: entry.recency)
        newest = {entry.concept: entry for entry in by_age}
        context = PatientContext(
            stated.birth_date or known.birth_date,
            stated.sex or known.sex,
            tuple(conditions),
            tuple(newest[concept] for concept in sorted(newest)),
        )
        return Chart(
            context,
            update.aliases or self.aliases,
            name=update.name or self.name,
            record_numbers=self.record_numbers
            if update.record_numbers is None
            else update.record_numbers,
        )

    def joined_to(self, other: "Chart", patient: Patient) -> "Chart":
        """Return the chart with that of another identity, `patient`, whose facts come first."""
        numbers = other.record_numbers_of(patient)
        return self.updated(ChartUpdate(other.context, name=other.name, record_numbers=numbers))

    def record_numbers_of(self, patient: Patient) -> tuple[Patient, ...]:
        """Return the identities that may be shown as the patient's record number."""
        return self.identities_of(patient) if self.record_numbers is None else self.record_numbers

    def identities_of(self, patient: Patient) -> tuple[Patient, ...]:
        """Return all of a patient's identities, starting with the given one."""
        return (patient, *self.aliases)


def read_authority(text: str) -> str:
    """Return the identifier system that an operator has typed. FHIR ids have the empty one."""
    if not re.fullmatch(r"[!-{}~]{1,200}", text):
        raise ValueError("must be a system such as urn:oid:1.2.3, or fhir-id")
    if re.fullmatch(r"[012](\.\d+)+", text):  # FHIR has no system that is a bare OID.
        return f"urn:oid:{text}"
    return "" if text == "fhir-id" else text


def conflicts(first: PatientContext, second: PatientContext) -> list[str]:
    """Name the facts on which two records of a patient disagree. A missing fact is no conflict."""
    differs = {
        BIRTH_DATE: not may_be_same_birth_date(first.birth_date, second.birth_date),
        SEX: bool(first.sex and second.sex and first.sex != second.sex),
    }
    return [name for name, differing in differs.items() if differing]


def are_different_people(first: PatientContext, second: PatientContext) -> bool:
    """Say whether both birth date and sex differ. One difference may be a clerical error."""
    return conflicts(first, second) == [BIRTH_DATE, SEX]


def may_be_same_birth_date(first: date | None, second: date | None) -> bool:
    """Compare two birth dates, allowing that a bare year or month is stored as its first day."""
    if first is None or second is None:
        return True
    earlier, later = sorted((first, second))
    return earlier in (later, later.replace(day=1), later.replace(month=1, day=1))
