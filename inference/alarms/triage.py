"""Alarm triage: applies the rules, runs the classifier, and decides on a verdict.

`triage` is the entry point. Whatever is in doubt gives `uncertain`, so the alarm still sounds.
"""

import logging
from dataclasses import asdict, dataclass, replace

import numpy as np

from inference.alarms import rules
from inference.alarms.alarm import (
    ALARMS,
    CHALLENGE_LIMITS,
    MILD_ALARMS,
    AlarmType,
    Limits,
    Reason,
    ReasonCode,
    Triage,
    Verdict,
)
from inference.alarms.evidence import AlarmEvidence, examine
from inference.alarms.features import Features, alarm_features
from inference.danger.ventricular import Activity
from inference.models import ModelSet, shipped
from inference.models.classifier import Classifier
from inference.signal.recording import Recording

# The constants below are our own choice. An alarm needs this much signal before it.
LEAST_HISTORY_S = 10.0
LONGEST_EVENT_S = 45.0

# The lowest probability that a `true` verdict reports, and the one it needs if no rule confirms it.
_TRUE_FROM_PROBABILITY = 0.5
_READABLE_QUALITY = 0.7
_INFERRED = Reason("That falls short of proof, but most alarms that look like this are true")

# The key, in a classifier's settings, of the probability below which an alarm may be false.
FALSE_BELOW = "false_below"

_VERDICT_RANK = {Verdict.FALSE: 0, Verdict.UNCERTAIN: 1, Verdict.TRUE: 2}
_DEFINITIONS = {
    AlarmType.ASYSTOLE: "no beat for {seconds:g} s",
    AlarmType.BRADYCARDIA: "a rate under {rate_bpm:g} for {beats} beats",
    AlarmType.TACHYCARDIA: "a rate over {rate_bpm:g} for {beats} beats",
    AlarmType.VT: "{beats} or more ventricular beats at a rate over {rate_bpm:g}",
    AlarmType.VF: "fibrillation or flutter for {seconds:g} s",
}

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class RuleResults:
    """The classifier's features, and the reason that each rule gave, or None.

    `may_be_inferred` says whether the probability alone can give a `true` verdict. That needs a
    readable ECG, and the limits at which the classifier was trained.
    """

    features: Features
    confirmation: Reason | None
    refutation: Reason | None
    other_danger: Reason | None
    may_be_inferred: bool
    summary: Reason
    noisy_leads: tuple[str, ...] = ()

    @classmethod
    def implied_by(cls, stored: Triage) -> "RuleResults":
        """Return rule results that lead to a stored verdict, for a replay without the waveform.

        A `true` verdict counts as confirmed, and a `false` one as refuted.
        """
        reason = stored.located_reasons[0]
        return cls(
            stored.features,
            confirmation=reason if stored.verdict is Verdict.TRUE else None,
            refutation=reason if stored.verdict is Verdict.FALSE else None,
            other_danger=None,
            may_be_inferred=False,
            summary=reason,
        )


def apply_rules(
    history: Recording, kind: AlarmType, limits: Limits, models: ModelSet
) -> RuleResults | Triage:
    """Apply the rules for one type of event. With too little signal, return `uncertain`."""
    needed_s = max(LEAST_HISTORY_S, limits.event_s)
    if needed_s > LONGEST_EVENT_S:
        return uncertain(f"Events that last over {LONGEST_EVENT_S:g} s are not judged")
    if not (history.channels or history.pulses):
        return uncertain("There is no ECG lead, pleth or arterial pressure")
    if history.duration_s < needed_s - 0.1:
        return uncertain(
            f"Only {history.duration_s:.1f} s precede the alarm, and {needed_s:.3g} s are needed"
        )
    evidence = examine(history, models, limits.event_s)
    usable = evidence.ecg.usable_leads if evidence.ecg else ()
    noisy_leads = tuple(lead.name for lead in history.channels if lead.name not in usable)
    if evidence.ecg is None and (kind is AlarmType.VT or not evidence.trusted_pulses):
        also = "" if kind is AlarmType.VT else ", and no pulse can be trusted"
        reason = _continued(rules.summary(kind, evidence, limits), also)
        return replace(Triage.of(Verdict.UNCERTAIN, reason), noisy_leads=noisy_leads)
    return RuleResults(
        alarm_features(kind, evidence, limits),
        rules.confirmation(kind, evidence, limits),
        rules.refutation(kind, evidence, limits),
        rules.other_danger(kind, evidence),
        limits == CHALLENGE_LIMITS[kind] and _is_readable(evidence),
        rules.summary(kind, evidence, limits),
        noisy_leads,
    )


def decide(results: RuleResults, probability: float, false_below: float) -> Triage:
    """Return the verdict. `false` needs a refutation, a low probability and no other danger."""
    other = results.other_danger
    danger = [_continued(other, ", which is a danger in itself")] if other else []
    if results.confirmation:
        probability = max(probability, _TRUE_FROM_PROBABILITY)
        return Triage.of(Verdict.TRUE, results.confirmation, probability=probability)
    if results.may_be_inferred and probability >= max(_TRUE_FROM_PROBABILITY, false_below):
        return Triage.of(Verdict.TRUE, results.summary, _INFERRED, *danger, probability=probability)
    if danger:
        return Triage.of(Verdict.UNCERTAIN, *danger, probability=probability)
    if results.refutation and probability < false_below:
        return Triage.of(Verdict.FALSE, results.refutation, probability=probability)
    seen = _continued(results.refutation or results.summary, "; that does not rule the alarm out")
    return Triage.of(Verdict.UNCERTAIN, seen, probability=probability)


def _continued(reason: Reason, words: str) -> Reason:
    return Reason(reason.text + words, reason.stretch)


def uncertain(reason: str) -> Triage:
    return Triage.of(Verdict.UNCERTAIN, Reason(reason))


def missed_deadline() -> Triage:
    """Return the verdict on an alarm that had to be answered before its analysis had finished."""
    verdict = uncertain("No verdict was ready within the deadline")
    return replace(verdict, reason_code=ReasonCode.MISSED_DEADLINE)


def _is_readable(evidence: AlarmEvidence) -> bool:
    """Say whether the ECG is good enough for a `true` verdict on the probability alone."""
    ecg = evidence.ecg
    # The signal layer takes a ventricular rhythm without distinct beats for noise.
    return ecg is not None and bool(
        ecg.quality.max(axis=0).mean() >= _READABLE_QUALITY
        or ecg.max_sustained(Activity.RUN, 3) > 0.9
    )


def model_name(kind: AlarmType) -> str:
    return f"alarm-{kind}"


def triage(
    history: Recording, alarm: str, limits: Limits | None = None, models: ModelSet | None = None
) -> Triage:
    """Judge one of `ALARMS` by the monitor's limits, or else by the challenge's.

    `history` comes from `history_until`. This never raises: a failure gives `uncertain`.
    """
    if alarm not in ALARMS:
        return uncertain(f"This type of alarm is not judged. Those that are: {', '.join(ALARMS)}")
    try:
        verdicts = [
            _triage_as(kind, alarm, history, limits or Limits(), models or shipped())
            for kind in ALARMS[alarm]
        ]
    except Exception:
        log.exception("The analysis of an alarm failed")
        return uncertain("The analysis failed")
    # An alarm with two possible causes is false only if both are.
    return max(
        verdicts, key=lambda result: (_VERDICT_RANK[result.verdict], result.true_probability or 0)
    )


def _triage_as(
    kind: AlarmType, alarm: str, history: Recording, given: Limits, models: ModelSet
) -> Triage:
    """Judge an alarm as one type of event, and say by which limits."""
    lacking = given.lacks(kind)
    if alarm in MILD_ALARMS:
        if "rate" in lacking or (lacking and kind is AlarmType.VT):
            return uncertain(
                f"This alarm is judged only by the monitor's own limit on {' and '.join(lacking)}"
            )
        limits, source = given.over(Limits(beats=2)).of(kind), "the monitor's limits"
    else:
        limits = given.over(CHALLENGE_LIMITS[kind]).of(kind)
        source = "the monitor's limits"
        if lacking:
            source = "the 2015 challenge's definition"
            if given.of(kind) != Limits():
                source = "the monitor's limit, and otherwise the 2015 challenge's definition"
    verdict = classify_and_decide(
        apply_rules(history, kind, limits, models), Classifier(models, model_name(kind))
    )
    definition = f"Judged by {source}: {_DEFINITIONS[kind].format_map(asdict(limits))}"
    return replace(
        verdict, reasons=(*verdict.reasons, definition), stretches=(*verdict.stretches, None)
    )


def classify_and_decide(
    case: RuleResults | Triage, classifier: Classifier, threshold: str = FALSE_BELOW
) -> Triage:
    """Run the classifier on the rules' features, and decide. A `Triage` is returned as is."""
    if isinstance(case, Triage):
        return case
    row = np.array([list(case.features.values())])
    probability = classifier.expecting(list(case.features)).probabilities(row)[0, 1]
    thresholds = classifier.settings["thresholds"]
    verdict = decide(case, float(probability), thresholds[threshold])
    return replace(
        verdict, features=case.features, thresholds=dict(thresholds), noisy_leads=case.noisy_leads
    )
