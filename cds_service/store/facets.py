"""The facts by which an assessment is searched.

An assessment's *kind* is its finding, its qualitative risk and its model set, joined into one text.
Its *terms* are its severity, the codes of its statements, and whether its ECG was reassessed.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from cds_service.domain.assessments import (
    AlarmAssessment,
    Analysis,
    Assessment,
    Finding,
    percentage,
    qualitative_risk,
)
from cds_service.domain.dates import read_moment
from cds_service.store.tables import analyses, assessment_terms, assessments, ecgs
from inference.alarms.alarm import Verdict
from inference.interpretation import Rhythm
from inference.statements import CATALOGUE, Statement

FINDINGS = {"ecg-rhythm": tuple(map(str, Rhythm)), "alarm-triage": tuple(map(str, Verdict))}
METHOD_OF_FINDING = {finding: method for method in FINDINGS for finding in FINDINGS[method]}
RISKS = ("negligible", "low", "moderate", "high", "certain")
MODEL_DIGITS = 12
# The column holds this in place of NULL, so that every row has a place in the order by probability.
NO_PROBABILITY = -1.0
_NO_RISK = "-"

# Once an ECG has several assessments, each gets the term `REASSESSED` of the parameter `HISTORY`.
# One that was made for another patient than the ECG's also gets `FOR_OTHER_PATIENT`. An assessment
# without these terms is never superseded.
HISTORY, REASSESSED, FOR_OTHER_PATIENT = "history", "reassessed", "other-patient"

COLUMNS = (
    *assessments.c["kind", "finding", "alarm", "suppressed", "encounter", "occurred_at"],
    assessments.c.probability,
    *analyses.c["ecg_id", "models"],
    analyses.c.finding["twelve_lead", "category"].as_string().label("twelve_lead"),
    ecgs.c.effective,
)
"""What `Facets.from_row` needs."""


@dataclass(frozen=True, slots=True)
class Facets:
    """The searchable facts of one assessment.

    `finding` is the rhythm class or the alarm's verdict, and `twelve_lead` the category.
    `probability` is a percentage: that of AF, or that the alarm is true. `effective` is the time
    as the sender wrote it, if it gave one.
    """

    ecg_id: str
    method: str
    finding: str
    risk: str | None
    probability: float | None
    occurred_at: datetime
    effective: str | None
    encounter: str | None
    models: str
    alarm: str | None
    suppressed: bool = False
    twelve_lead: str | None = None

    @classmethod
    def of_ecg(cls, assessment: Assessment) -> "Facets":
        finding, risk = assessment.finding, assessment.risk
        category = finding.twelve_lead.category if finding.twelve_lead else None
        return replace(
            cls._of(assessment.analysis, finding.rhythm.value, risk.posterior if risk else None),
            twelve_lead=category.value if category else None,
        )

    @classmethod
    def of_alarm(cls, assessment: AlarmAssessment) -> "Facets":
        triage = assessment.triage
        common = cls._of(assessment.analysis, triage.verdict.value, triage.true_probability)
        return replace(common, suppressed=assessment.suppress_until is not None)

    @classmethod
    def _of(cls, analysis: Analysis[Finding], finding: str, probability: float | None) -> "Facets":
        ecg = analysis.ecg
        stated = read_moment(ecg.effective, "occurrence").instant if ecg.effective else None
        return cls(
            ecg_id=ecg.id,
            method=METHOD_OF_FINDING[finding],
            finding=finding,
            risk=None if probability is None else qualitative_risk(probability),
            probability=percentage(probability),
            occurred_at=stated or ecg.taken_at,
            effective=ecg.effective,
            encounter=ecg.encounter or None,
            models=analysis.models,
            alarm=ecg.alarm.name if ecg.alarm else None,
        )

    @classmethod
    def from_row(cls, row: sa.Row[*tuple[Any, ...]]) -> "Facets":
        _, risk, _ = row.kind.split()
        return cls(
            ecg_id=row.ecg_id,
            method=METHOD_OF_FINDING[row.finding],
            finding=row.finding,
            risk=None if risk == _NO_RISK else risk,
            probability=None if row.probability == NO_PROBABILITY else row.probability,
            occurred_at=row.occurred_at,
            effective=row.effective,
            encounter=row.encounter,
            models=row.models,
            alarm=row.alarm,
            suppressed=row.suppressed,
            # A reading that is withheld, as for a child, has a category only in its analysis.
            twelve_lead=None if row.finding == Rhythm.UNREADABLE else row.twelve_lead,
        )

    def columns(self) -> dict[str, object]:
        """`kind` joins the facets that have few values, so that one index serves any mix."""
        return {
            "kind": f"{self.finding} {self.risk or _NO_RISK} {self.models[:MODEL_DIGITS]}",
            "finding": self.finding,
            "alarm": self.alarm,
            "suppressed": self.suppressed,
            "encounter": self.encounter,
            "occurred_at": self.occurred_at,
            "probability": NO_PROBABILITY if self.probability is None else self.probability,
        }


def search_terms(statements: Sequence[Statement]) -> list[dict[str, str]]:
    """Return the rows of `assessment_terms` for an ECG's statements, the gravest of them first.

    A SNOMED CT code follows from the statement's code. Only the exceptions have rows: `snomed` for
    a variant's own code, and `not-snomed` for one that a variant replaces or a doubt leaves out.
    """
    terms = {("statement", statement.code) for statement in statements}
    written = {statement.snomed or "" for statement in statements}
    implied = {CATALOGUE[statement.code].snomed or "" for statement in statements}
    terms |= {("snomed", code) for code in written - implied if code}
    terms |= {("not-snomed", code) for code in implied - written if code}
    terms |= {("severity", gravest.severity.value) for gravest in statements[:1]}
    return [{"parameter": parameter, "code": code} for parameter, code in sorted(terms)]


def terms_of(parameter: str, codes: Collection[str]) -> sa.Select[str]:
    """Return a subquery that selects which of these codes the outer query's assessment has."""
    term = assessment_terms.c
    is_its = term.assessment_number == assessments.c.number
    return sa.select(term.code).where(is_its, term.parameter == parameter, term.code.in_(codes))
