"""An assessment in a clinician's words, which every edge shares.

It gives the headline, the observations, the advice, the network's reasoning and the stroke scores.
The wording of each statement comes from the catalogue, `inference/statements.toml`.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from cds_service.domain.assessments import AF, Assessment, Situation, Urgency, urgency_of_statement
from cds_service.domain.changes import Changes
from inference.alarms.alarm import Stretch, Triage
from inference.beats.wording import describe_ectopy
from inference.interpretation import (
    CATEGORY_STATEMENTS,
    NOT_ACUTE,
    Interpretation,
    Rhythm,
    WithholdReason,
)
from inference.serial import QTC_RISE
from inference.statements import CATALOGUE, Severity, Statement, rank
from knowledge import codes
from knowledge.context import Evidence
from knowledge.network import AfRisk, EvidenceStep, SuspectedCondition
from knowledge.stroke import Item, StrokeRisk

DISCLAIMER = "This reading is automated and unconfirmed."

_AF_IN_THE_CHART = {
    Situation.NEW: "The chart does not have AF.",
    Situation.RECURRENT: "The chart has AF as resolved, so this would be a recurrence.",
}
DEVICE_TOPIC = "ecgMachineDisagrees"
CHANGE_TOPICS = {
    "bundle-branch-block": "ecgNewBundleBranchBlock",
    "av-block": "ecgNewAvBlock",
    "infarct": "ecgNewInfarctPattern",
    "qtc": "ecgQtIncrease",
}
ACTION_ON_CHANGE = {
    "bundle-branch-block": "Compare the traces, and ask about chest pain, dyspnea and syncope.",
    "av-block": "Compare the traces, ask about syncope, and check for drugs that slow the heart.",
    "infarct": "Compare the traces, and ask about chest pain. If it is recent, assess urgently.",
    "qtc": CATALOGUE["long-qt"].action or "",
}
_DETAILS = re.compile(r":\s.*| \((Fridericia|Bazett)[^)]*\)")
POPULATIONS = {"clinical": "adults in clinical care", "screening": "adults who are screened"}
MEASUREMENT_NAMES = {
    "heart_rate_bpm": "Rate",
    "pr_ms": "PR",
    "qrs_ms": "QRS",
    "qt_ms": "QT",
    "qtc_ms": "QTc",
    "qrs_axis_deg": "QRS axis",
}
_UNITS = {"bpm": " bpm", "ms": " ms", "deg": "°"}
_UNKNOWNS = {"p_wave": "the ECG", "age": "the patient's age", "sex": "the patient's sex"}
_AGES = ("age under 65", "age 65–74", "age 75 or over")
_SEXES = ("male sex", "female sex")


@dataclass(frozen=True, slots=True)
class Headline:
    """`topic` is the stable code of a card. `text` may end in a comma, for a sentence to go on.

    `code` is that of the statement, or of the change, that the text is about.
    """

    topic: str
    text: str
    code: str

    def __str__(self) -> str:
        return self.text.rstrip(",")


def headline(
    finding: Interpretation, situation: Situation | None = None, *, brief: bool = False
) -> Headline:
    """Name the gravest statement of an ECG. `situation` is what the chart makes of AF.

    A `brief` headline has the statement's name without its measurements.
    """
    has_af = finding.rhythm is Rhythm.AF
    gravest = next((statement for statement in finding.statements if statement.code != AF), None)
    if gravest is None or ((has_af or situation) and not _outranks_af(gravest, situation)):
        return _af_headline(has_af, situation)
    text = gravest.entry.headline.format(text=short_text(gravest) if brief else gravest.text)
    mentions = {statement.entry.mention or "" for statement in finding.statements}
    mentions.discard(gravest.entry.mention or "")
    others = sorted((name for name in mentions if name.lower() not in text.lower()), key=str.lower)
    text = f"{text}, with {' and '.join(others)}," if others else text
    return Headline(gravest.entry.topic, text, gravest.code)


def headline_with(changes: Changes, assessment: Assessment, *, brief: bool = False) -> Headline:
    """Name what matters most about an ECG, given the earlier ones.

    A finding that is urgent by itself keeps its topic, and is called new if it is. Otherwise a
    change that calls for a warning comes first, and a pattern that is already known comes last.
    """
    finding = assessment.finding
    lead = changes.leading(finding)
    if lead is not finding.statements[0]:
        finding = replace(finding, statements=(lead, *(s for s in finding.statements if s != lead)))
    gravest = headline(finding, assessment.situation, brief=brief)
    warnings = {warning.code: warning for warning in changes.warnings}
    if warnings and assessment.urgency is Urgency.INFO:
        first = changes.warnings[0]
        return Headline(CHANGE_TOPICS[first.kind], first.text, first.code)
    if gravest.code == "long-qt" and QTC_RISE in warnings:
        return Headline(gravest.topic, warnings[QTC_RISE].text, QTC_RISE)
    if gravest.code in warnings:
        return replace(gravest, text=f"New {in_sentence(gravest.text)}")
    return gravest


def warning_topics(changes: Changes, assessment: Assessment, headline: Headline) -> set[str]:
    """Return the topic of each warning on an ECG besides that of its headline."""
    finding = assessment.finding
    urgent = (s for s in finding.statements if s.code != AF and urgency_of_statement(s))
    topics = {statement.entry.topic for statement in urgent}
    topics |= {CHANGE_TOPICS[each.kind] for each in changes.warnings}
    if assessment.af_is_new_or_recurrent:
        topics.add(_af_headline(finding.rhythm is Rhythm.AF, assessment.situation).topic)
    return topics - {headline.topic}


def af_name(finding: Interpretation) -> str:
    """Name AF, which is only possible if it takes the chart to make it likely."""
    return _af_headline(finding.rhythm is Rhythm.AF, None).text


def action_on(statement: Statement, finding: Interpretation) -> str | None:
    """Return the catalogue's action, unless it asks for twelve leads that this ECG has."""
    if statement.variant == "fewer-leads" and has_all_leads(finding):
        return "Repeat the ECG." if finding.signature else "Review the trace, and repeat the ECG."
    entry = statement.entry
    return (entry.confirmed_action if finding.signature else entry.action) or None


def action_on_af(finding: Interpretation) -> str:
    """Return what to do about AF that is not an active diagnosis."""
    entry = CATALOGUE[AF]
    return (entry.confirmed_action if finding.over_read else entry.action) or ""


def confirmation_status(finding: Interpretation) -> str:
    """Say whether a clinician has confirmed a reading, or only its rhythm, and who that was."""
    if not (over_read := finding.over_read):
        return DISCLAIMER
    if over_read.is_signed:
        verb = "corrected" if over_read.is_amended else "confirmed"
        return f"This reading was {verb} by {over_read.reader}."
    return f"The rhythm is as {over_read.reader} read it. The rest is automated and unconfirmed."


def short_text(statement: Statement) -> str:
    """Return a statement's wording without the details that follow its name."""
    return _DETAILS.sub("", statement.text)


def in_sentence(text: str) -> str:
    """Lower the capital that opens a text, unless it belongs to an abbreviation such as ST."""
    return text[0].lower() + text[1:] if re.match(r"[A-Z][a-z]|A ", text) else text


def is_normal(finding: Interpretation) -> bool:
    """Say whether the whole ECG is normal. The rhythm class `normal` speaks of the rhythm alone."""
    return finding.severity is Severity.NORMAL


def has_all_leads(finding: Interpretation) -> bool:
    """Say whether twelve leads were recorded, even if they could not be read."""
    reading = finding.twelve_lead
    return bool(reading and reading.obstacle is not WithholdReason.MISSING_LEADS)


def _outranks_af(statement: Statement, situation: Situation | None) -> bool:
    """Say whether a statement is the headline instead of AF. Any warning outranks known AF."""
    if situation is Situation.KNOWN and urgency_of_statement(statement) > Urgency.INFO:
        return True
    return rank(statement.code, statement.variant) < rank(AF)


def _af_headline(has_af: bool, situation: Situation | None) -> Headline:
    """Word a headline on AF. It is only possible AF if the trace alone does not show it."""
    entry = CATALOGUE[AF]
    if situation is Situation.KNOWN:
        return Headline("ecgKnownAf", f"Known {entry.mention}", AF)
    if situation is Situation.RECURRENT:
        opening = "Recurrent" if has_af else "Possible recurrent"
        return Headline("ecgRecurrentAf", f"{opening} {entry.mention}", AF)
    return Headline(entry.topic, entry.name if has_af else f"Possible {entry.mention}", AF)


def observations(finding: Interpretation) -> list[str]:
    """Return a line for each thing that a reader can check against the trace."""
    if finding.unreadable_reason:
        return [finding.unreadable_reason]
    added = finding.overruled
    lines = [s.text for s in finding.statements if s.entry.listed or s.code in added]
    if finding.heart_rate_bpm is not None:
        lines.append(
            f"Heart rate {finding.heart_rate_bpm:.0f} bpm over {duration(finding.duration_s)}"
        )
    # In AV block a P wave may precede a beat by chance.
    is_dissociated = any(sign.code == "p-waves-without-beats" for sign in finding.remarks)
    if finding.p_wave_fraction is not None and not is_dissociated:
        lines.append(
            f"P waves before {finding.p_wave_fraction:.0%} of the beats that could be judged"
        )
    lines += _intervals_and_axes(finding)
    if finding.episodes and finding.episodes[0].duration_s >= finding.duration_s:
        lines.append("AF throughout the recording")
    elif finding.episodes and finding.af_burden is not None:
        longest = duration(max(episode.duration_s for episode in finding.episodes))
        lines.append(
            f"AF burden {finding.af_burden:.1%}: {counted(len(finding.episodes), 'episode')},"
            f" the longest {longest}"
        )
    lines += describe_ectopy(finding.ectopy)
    if finding.unreadable_s >= 1:
        lines.append(f"{duration(finding.unreadable_s)} could not be read")
    return lines + twelve_lead(finding)


def _intervals_and_axes(finding: Interpretation) -> Iterator[str]:
    intervals = {"PR": finding.pr_ms, "QRS": finding.qrs_ms, "QT": finding.qt_ms}
    known = [f"{name} {ms:.0f} ms" for name, ms in intervals.items() if ms is not None]
    if finding.qtc_fridericia_ms and finding.qtc_bazett_ms:
        fridericia, bazett = finding.qtc_fridericia_ms, finding.qtc_bazett_ms
        known.append(f"QTc {fridericia:.0f} ms (Fridericia) or {bazett:.0f} ms (Bazett)")
        if finding.qtc_ms != fridericia:
            known.append(f"and {finding.qtc_ms:.0f} ms adjusted for the wide QRS")
    if known:
        yield ", ".join(known)
    axes = {"P": finding.p_axis_deg, "QRS": finding.qrs_axis_deg, "T": finding.t_axis_deg}
    if known := [f"{name} {round(deg)}°" for name, deg in axes.items() if deg is not None]:
        yield f"Axes: {', '.join(known)}".replace("-", "−")


def twelve_lead(finding: Interpretation) -> list[str]:
    """Return what the statements leave unsaid about twelve leads, or why there is no reading."""
    reading = finding.twelve_lead
    if reading is None:
        return []
    reasons = [reading.reason] if reading.reason else []
    if reading.category is None or finding.signature:
        return reasons
    if reading.scp_probabilities:
        return [*reasons, NOT_ACUTE]
    # A reading by 0.2.0 has its measurements in its evidence, and not in its statements.
    pattern = f"Twelve leads: {CATALOGUE[CATEGORY_STATEMENTS[reading.category]].name.lower()}"
    return [pattern, *reading.evidence, *reasons, NOT_ACUTE]


def advice(assessment: Assessment) -> list[str]:
    """Return the catalogue's actions, the gravest statement's first, and then advice on AF."""
    finding = assessment.finding
    if assessment.why_withheld:
        return ["No automated reading is given. A clinician must read the trace."]

    others = (statement for statement in finding.statements if statement.code != AF)
    actions = {rank(s.code, s.variant): action_on(s, finding) for s in others}
    # The chart decides whether AF calls for action, and can suggest AF that the trace lacks.
    if assessment.situation in _AF_IN_THE_CHART:
        actions[rank(AF)] = f"{_AF_IN_THE_CHART[assessment.situation]} {action_on_af(finding)}"
    steps = list(dict.fromkeys(filter(None, map(actions.get, sorted(actions)))))
    is_about_af = rank(AF) in actions or finding.rhythm is Rhythm.AF
    needs_no_review = is_normal(finding) or is_about_af or finding.signature
    if not (finding.statements[0].entry.action or needs_no_review):
        steps.insert(0, "Review the trace.")

    if finding.rhythm is Rhythm.NORMAL and not assessment.suggests_af:
        steps.append("Sinus rhythm on one recording does not exclude paroxysmal AF.")
    if assessment.suggests_af and (stroke := assessment.stroke_risk):
        steps.append(" ".join(stroke_scores(stroke)))
    if assessment.worth_checking:
        factors = suspected_conditions(assessment.worth_checking)
        steps.append(f"Risk factors worth checking, none of them in the chart: {factors}.")
    return steps


def explanation(evidence: Evidence, risk: AfRisk) -> list[str]:
    """Return the probabilities, then what moved them, then what is most worth finding out."""
    sentences = [
        f"Probability that this ECG shows AF: {percent(risk.posterior)}."
        f" It was {fine_percent(risk.prior)} before reading the trace."
    ]
    if risk.baseline is not None:
        moves = (
            f"{evidence_name(step, evidence)} {factor(step.odds_factor)}" for step in risk.steps
        )
        sentences.append(
            f"From {fine_percent(risk.baseline)} among {POPULATIONS[evidence.setting]},"
            f" the odds moved with: {'; '.join(moves)}."
        )
    return sentences + most_informative(risk)


def evidence_name(step: EvidenceStep, evidence: Evidence) -> str:
    """Return a piece of evidence as it reads in a sentence."""
    if step.node == "ecg":
        return "the P wave" if step.state == "p_wave" else "the trace"
    if step.node == "age":
        return f"age {evidence.age_years}"
    if step.node == "sex":
        return f"{step.state} sex"
    name = codes.label(step.node)
    if step.node in evidence.inferred:
        return f"{name} (going by a medication)"
    return name if step.state == "yes" else f"no {name}"


def most_informative(risk: AfRisk) -> list[str]:
    """Return the sentence on the most informative unknown, if there is one."""
    if risk.most_informative is None:
        return []
    node = risk.most_informative.node
    return [f"The unknown that would tell most: {_UNKNOWNS.get(node) or codes.label(node)}."]


def suspected_conditions(suspicions: Iterable[SuspectedCondition]) -> str:
    """List uncharted conditions with their probabilities, in the order given."""
    return ", ".join(
        f"{codes.label(found.concept)} ({percent(found.probability)})" for found in suspicions
    )


def stroke_indication(risk: StrokeRisk) -> str:
    """Name the score, or the diagnosis that calls for anticoagulation whatever the score."""
    if risk.not_governed:
        return codes.label(risk.not_governed[0])
    return f"CHA₂DS₂-VASc {'at least ' if risk.is_lower_bound else ''}{risk.vasc}"


def stroke_scores(risk: StrokeRisk) -> list[str]:
    """Return the scores with their items, and what overrules them."""
    bound = "at least " if risk.is_lower_bound else ""
    scored = [f"{_name(item)} {item.points}" for item in risk.items if item.points is not None]
    sentences = [
        f"CHA₂DS₂-VASc {bound}{risk.vasc}, CHA₂DS₂-VA {bound}{risk.va}"
        + (f": {'; '.join(scored)}." if scored else ".")
    ]
    if open_items := [codes.label(item.name) for item in risk.items if item.points is None]:
        sentences.append(f"Not known, and not scored: {'; '.join(open_items)}.")
    if risk.has_unread_conditions:
        sentences.append("The chart has a condition that could not be read, and that may score.")
    if risk.amyloid_angiopathy:
        sentences.append(
            f"The chart shows {codes.label(risk.amyloid_angiopathy)}, which carries a high risk of"
            " brain hemorrhage. The score does not weigh that."
        )
    if risk.not_governed:
        names = " and ".join(map(codes.label, risk.not_governed))
        sentences.append(
            f"The chart shows {names}. The score does not govern that: anticoagulation may be"
            " needed whatever it is."
        )
    if {"mitral_stenosis", "mechanical_valve"} & set(risk.not_governed):
        sentences.append(
            "A mechanical valve, or moderate or severe mitral stenosis, calls for a vitamin K"
            " antagonist and not a direct oral anticoagulant."
        )
    return sentences


def _name(item: Item) -> str:
    words = {"age": _AGES, "sex": _SEXES}.get(item.name)
    return words[item.points or 0] if words else codes.label(item.name)


def percent(probability: float) -> str:
    """Format a probability without ever claiming certainty."""
    if probability < 0.01:
        return "under 1%"
    return "over 99%" if probability > 0.99 else f"{probability:.0%}"


def fine_percent(probability: float) -> str:
    """Format a probability with enough digits to show a small change or a low prior."""
    if not 0.0001 <= probability <= 0.999:
        return "over 99.9%" if probability > 0.5 else "under 0.01%"
    return f"{probability:.{1 if probability >= 0.01 else 2}%}"


def factor(ratio: float) -> str:
    """Format what the odds were multiplied by."""
    size = max(ratio, 1 / ratio)
    return f"{'×' if ratio >= 1 else '÷'} {size:,.{2 if size < 10 else 0}f}"


def measurement(name: str, value: float | None, *, signed: bool = False) -> str:
    """Format a value in the unit that its name ends in. One that is missing is a dash."""
    if value is None:
        return "–"
    sign = "+" if signed and value > 0 else ""
    return f"{sign}{round(value)}{unit_of(name)}".replace("-", "−")


def unit_of(name: str) -> str:
    return _UNITS[name.rpartition("_")[2]]


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{round(seconds, 1):g} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min"


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def verdict(word: str, true_probability: float | None) -> str:
    """Give an alarm's verdict, as in "false (probability that it is true 1%)"."""
    if true_probability is None:
        return word
    return f"{word} (probability that it is true {percent(true_probability)})"


def located_reasons(triage: Triage) -> list[str]:
    return [f"{text} ({stretch(at)})" if at else text for text, at in triage.located_reasons]


def stretch(of: Stretch) -> str:
    """Say where to look for an alarm's reason, as in "II, 9.1 to 4.0 s before the alarm"."""
    start, end = (f"{abs(time_s):.1f}" for time_s in (of.start_s, of.end_s))
    when = f"the last {start} s" if end == "0.0" else f"{start} to {end} s"
    return f"{of.channel}, {when} before the alarm"
