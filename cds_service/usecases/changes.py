"""Finds the changes between a patient's ECGs that call for a warning, for cards and for webhooks.

Nothing is stored, so what is new follows every late arrival, withdrawal and change of the chart.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial

import sqlalchemy as sa

from cds_service.domain.assessments import RECENT, Assessment, Urgency, urgent_findings_in
from cds_service.domain.changes import INFARCTS, STAYS_NEW, Changes, charted_as
from cds_service.domain.patients import Chart, Patient
from cds_service.store import analyses, cards
from cds_service.usecases.assessing import assess
from cds_service.usecases.comparison import Reading, compare_with_previous
from cds_service.webhooks import FINDINGS
from cds_service.webhooks.notifications import announce_findings, has_subscriber, refute_findings
from inference.serial import NewWarning, compare, has_twelve_leads
from knowledge.network import AfNetwork

# Of the ECGs within `STAYS_NEW` of the latest, this many are compared, to bound a hook's time.
MAX_COMPARED = 20


@dataclass(frozen=True, slots=True)
class EcgHistory:
    """A patient's stored ECGs. `models` is the digest of the models in service.

    The ECGs whose ids are in `misread` are never the baseline of a comparison.
    """

    db: sa.Connection
    patient: Patient
    chart: Chart
    models: str
    misread: Collection[str | None]

    def changes_in(self, reading: Reading) -> Changes:
        compared = compare_with_previous(
            self.db, reading, self.patient, self.chart, self.models, self.misread
        )
        charted = self.chart.context.card_facts().keys()
        if compared is None:
            return Changes(charted=charted)
        previous = compared.previous
        had_infarct = any(s.code in INFARCTS for s in previous.finding.statements)

        def is_charted(warning: NewWarning) -> bool:
            # The chart does not say which wall. Its infarct is taken to be the one already seen.
            if warning.statement is None or (warning.kind == "infarct" and had_infarct):
                return False
            return charted_as(warning.statement, charted) is not None

        return Changes(
            previous.ecg,
            tuple(each for each in compared.changes.warnings if not is_charted(each)),
            compared.seen_before,
            unchanged={statement.code for statement in compared.changes.unchanged},
            absent_before={statement.code for statement in compared.changes.new},
            charted=charted,
        )

    def recent(self, latest: Reading) -> list[Reading]:
        """Return the latest ECG and those within `STAYS_NEW` before it, the newest first."""
        identities, end = self.chart.identities_of(self.patient), latest.ecg.taken_at
        found = analyses.between(
            self.db, identities, self.models, end - STAYS_NEW, end, MAX_COMPARED
        )
        return [latest, *found]

    def may_have_changed(self, reading: Reading, before: Sequence[Reading]) -> bool:
        """Say, without a query, whether an ECG can have a warning, given the ECGs just `before` it.

        It has none if it has none against the last of them that shows as much.
        """
        needs_twelve_leads = has_twelve_leads(reading.finding)
        for earlier in before:
            is_timed = earlier.ecg.has_time_of_day and reading.ecg.has_time_of_day
            is_earlier = is_timed and earlier.ecg.taken_at < reading.ecg.taken_at
            shows_as_much = has_twelve_leads(earlier.finding) or not needs_twelve_leads
            if is_earlier and shows_as_much and earlier.ecg.id not in self.misread:
                return bool(compare(earlier.finding, reading.finding).warnings)
        return True


def announce_if_urgent(
    db: sa.Connection,
    network: AfNetwork,
    agent: str,
    patient: Patient,
    chart: Chart,
    assessment: Assessment,
) -> None:
    """Announce what would raise a warning or critical card, for an ECG that nobody waits for.

    An ECG that arrives late can show that a finding of a later ECG is new. That is announced too.
    The caller holds the patient's lock, so another of their ECGs comes wholly before or after.
    """
    if not has_subscriber(db, patient.site, *FINDINGS):
        return
    reading, identities = assessment.analysis, chart.identities_of(patient)
    if analyses.without_copies(db, identities, reading.models, [reading])[0].id != reading.id:
        return
    misread = cards.misread_ecg_ids(cards.feedback_in_force(db, identities))
    history = EcgHistory(db, patient, chart, reading.models, misread)
    latest = analyses.latest(db, identities, reading.models) or reading
    recent = history.recent(latest)

    is_recent = any(each.id == reading.id for each in recent)
    changes = history.changes_in(reading) if is_recent else Changes()
    is_old = latest.ecg.day - reading.ecg.day > RECENT
    announce_findings(db, patient, assessment, changes, is_old=is_old)

    assess_ecg = partial(assess, db, network, agent, patient=patient, chart=chart)
    for later in (each for each in recent if each.ecg.taken_at > reading.ecg.taken_at):
        changes = history.changes_in(later)
        if changes.warnings and changes.previous == reading.ecg and later.ecg.id not in misread:
            successor = assess_ecg(later)
            if successor.urgency is Urgency.INFO:  # Otherwise it has had its warning.
                announce_findings(db, patient, successor, changes, is_old=False)


def announce_over_read(
    db: sa.Connection, patient: Patient, chart: Chart, before: Assessment, after: Assessment
) -> None:
    """Tell the webhooks if a reader has changed what is urgent about an ECG."""
    if not has_subscriber(db, patient.site, *FINDINGS):
        return
    reading = after.analysis
    history = EcgHistory(db, patient, chart, reading.models, ())
    latest = analyses.latest(db, chart.identities_of(patient), reading.models) or reading
    is_recent = latest.ecg.taken_at - reading.ecg.taken_at <= STAYS_NEW

    def changes_in(assessment: Assessment) -> Changes:
        return history.changes_in(assessment.analysis) if is_recent else Changes()

    def what_is_urgent(assessment: Assessment, changes: Changes) -> object:
        codes = urgent_findings_in(assessment.finding) | {each.code for each in changes.warnings}
        dangers = {danger.code for danger in assessment.device_dangers}
        return changes.urgency_of(assessment), codes, dangers

    changes = changes_in(after)
    if what_is_urgent(before, changes_in(before)) != what_is_urgent(after, changes):
        is_old = latest.ecg.day - reading.ecg.day > RECENT
        refute_findings(db, patient, after, changes, is_old=is_old)
