"""Use case: make a clinician's review of an ECG the reading that everyone is given.

The corrected interpretation is stored as a further analysis of the ECG, which outranks those of the
models. It is assessed like any other, so cards, lists, search and reports need no rule of their
own for it. The models' analysis and its assessments stay as they were issued.
"""

from collections.abc import Collection, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace

import sqlalchemy as sa

from cds_service.domain import derive_id
from cds_service.domain.assessments import Analysis, finding_for, urgency_of, urgent_findings_in
from cds_service.domain.errors import UnusableError
from cds_service.domain.reports import Report
from cds_service.settings import Settings
from cds_service.store import analyses, audit, ecgs, jobs, patients, reports, reviews
from cds_service.store.reviews import Review
from cds_service.usecases.assessing import assess
from cds_service.usecases.changes import announce_over_read
from cds_service.usecases.comparison import Reading
from cds_service.usecases.context import AppContext
from inference import over_read
from inference.interpretation import Interpretation, OverRead, Rhythm
from knowledge.context import Evidence
from knowledge.network import AfNetwork


@dataclass(frozen=True, slots=True)
class Edits:
    """What a reader changes. `inference.over_read` explains each part.

    Only the `rhythm` can be corrected without signing. `reader` is the name that the report shows.
    An amendment without a comment keeps the earlier one, unless it `drops_comment`.
    """

    reader: str
    rhythm: Rhythm | None = None
    sign: bool = False
    add: Collection[str] = ()
    remove: Collection[str] = ()
    measurements: Mapping[str, float | None] = field(default_factory=dict)
    drops_comment: bool = False


def corrected_reading(
    db: sa.Connection, report: Report, edits: Edits, review: Review
) -> Interpretation:
    """Return what a report's reading becomes. It is the same object if nothing changes."""
    current, evidence = report.assessment.analysis, report.assessment.evidence
    before = current.finding.over_read
    automated = analyses.find(db, before.automated_id, Interpretation) if before else current
    assert automated
    # Until someone signs, each correction of the rhythm starts again from the models' reading.
    if before and before.is_signed:
        finding = current.finding
        if edits.rhythm and edits.rhythm is not finding.rhythm:
            finding = over_read.with_rhythm(finding, edits.rhythm)
    else:
        rhythm = edits.rhythm or report.finding.rhythm
        finding = _with_rhythm(automated, evidence, rhythm, edits.reader, review)
        if not edits.sign:
            return current.finding if before and rhythm is report.finding.rhythm else finding
        finding = finding_for(finding, evidence)

    signed = finding.over_read or before
    assert signed
    try:
        finding = over_read.with_edits(finding, edits.add, edits.remove, edits.measurements)
    except over_read.OverReadError as error:
        raise UnusableError(str(error), error.part) from None
    if edits.rhythm and (edits.rhythm is Rhythm.AF) != (finding.rhythm is Rhythm.AF):
        raise UnusableError(f"is {edits.rhythm}, which the statements contradict", "truth")
    comment = review.comment or (None if edits.drops_comment else signed.comment)
    with_comment = replace(finding, over_read=replace(signed, comment=comment))
    if signed.is_signed and with_comment == current.finding:
        return current.finding
    measured = finding_for(automated.finding, evidence)
    signature = replace(
        signed,
        reader=edits.reader,
        time=review.created_at,
        comment=comment,
        is_signed=True,
        is_amended=signed.is_signed,
        replaced_measurements={
            name: getattr(measured, name)
            for name in over_read.MEASUREMENTS
            if getattr(measured, name) != getattr(finding, name)
        },
    )
    return replace(finding, over_read=signature)


def _with_rhythm(
    automated: Reading, evidence: Evidence, rhythm: Rhythm, reader: str, review: Review
) -> Interpretation:
    shown, is_withheld = finding_for(automated.finding, evidence), bool(evidence.reason_to_withhold)
    finding = over_read.with_rhythm(shown if is_withheld else automated.finding, rhythm)
    made = OverRead(reader, review.created_at, automated.id, shown.statements, is_withheld)
    return replace(finding, over_read=made)


def issue(
    db: sa.Connection,
    network: AfNetwork,
    report: Report,
    finding: Interpretation,
    review: Review,
    review_number: int,
    *,
    announce: bool = True,
) -> None:
    """Store a corrected reading, and assess it. The caller holds the patient's lock."""
    assert finding.over_read
    before = report.assessment
    automated = analyses.find(db, finding.over_read.automated_id, Interpretation)
    assert automated
    shown = finding_for(finding, before.evidence)
    # A dismissed card stays dismissed, unless the reader has found something graver.
    is_graver = urgency_of(shown) > urgency_of(before.finding) or (
        urgent_findings_in(shown) - urgent_findings_in(before.finding)
    )
    reading = Analysis(
        derive_id(automated.id, review.id),
        report.ecg,
        automated.models,
        finding,
        None if is_graver else before.analysis.findings_id,
        review_number,
    )
    jobs.add_finished(db, reading.id, report.id, reading.same_findings_as)
    analyses.add(db, reading)
    after = assess(db, network, review.agent, reading, report.patient, report.chart)
    if announce and not report.is_backload:
        announce_over_read(db, report.patient, report.chart, before, after)


def keep_after_reanalysis(
    db: sa.Connection, network: AfNetwork, automated: Reading
) -> Report | None:
    """Apply an ECG's reviewed rhythm to its newest analysis, and return its report.

    A signed reading stays as it is. Returns None if the models' reading stands.
    """
    if not (number := reviews.last_number(db, automated.ecg.id)):
        return None
    report, review = reports.find(db, automated.ecg.id), reviews.numbered(db, number)
    assert report
    before, rhythm = report.assessment.analysis.finding.over_read, Rhythm(review.truth)
    if before and before.is_signed:
        return report
    if not before and rhythm is report.finding.rhythm:
        return None  # A review from release 0.2.0 changes nothing while the models agree with it.
    evidence, reader = automated.ecg.evidence_in(report.chart), before.reader if before else None
    finding = _with_rhythm(automated, evidence, rhythm, reader or review.agent, review)
    issue(db, network, report, finding, review, number, announce=False)
    return reports.find(db, report.id)


def keep_after_amendment(
    db: sa.Connection,
    network: AfNetwork,
    agent: str,
    amended: Sequence[str],
    automated: Reading,
) -> Report | None:
    """Give a new ECG the over-read of those that it has `amended`, which have the same samples.

    Returns its report, or None if the models' reading stands.
    """
    read = filter(None, (analyses.over_read_of(db, old, automated.models) for old in amended))
    if not (last := max(read, key=lambda each: each.review_number or 0, default=None)):
        return None
    report = reports.find(db, automated.ecg.id)
    assert report
    assert last.review_number
    assert last.finding.over_read
    earlier = reviews.numbered(db, last.review_number)
    review_id = derive_id(earlier.id, report.id)
    review = replace(earlier, id=review_id, assessment_id=report.assessment.id, ecg_id=report.id)
    number = reviews.add(db, review)
    audit.record(db, agent, audit.Action.REVIEW, report.patient, f"Review/{review.id}")
    kept = replace(last.finding.over_read, automated_id=automated.id)
    finding = replace(last.finding, over_read=kept)
    issue(db, network, report, finding, review, number, announce=False)
    return reports.find(db, report.id)


def apply_earlier_reviews(settings: Settings) -> None:
    """Make the reviews that release 0.2.0 stored correct their ECGs' rhythms. They sign nothing."""
    app = AppContext(settings)
    with closing(app.database):
        while True:
            with app.database.writing() as db:
                if not (number := reviews.take_unapplied(db)):
                    return
                _apply_earlier_review(db, app, reviews.numbered(db, number).ecg_id)


def _apply_earlier_review(db: sa.Connection, app: AppContext, ecg_id: str) -> None:
    stored = ecgs.find(db, ecg_id)
    assert stored
    patients.lock(db, stored.patient)
    report = reports.find(db, ecg_id)
    assert report
    if not (analysis := report.assessment.analysis).review_number:
        keep_after_reanalysis(db, app.registry.at(db, stored.patient.site).network, analysis)
