"""The extensions of an ECG's RiskAssessment: statements, measurements and reasoning."""

from collections.abc import Iterator, Mapping
from typing import Any

from cds_service.domain.assessments import Assessment, percentage
from cds_service.domain.patients import Patient
from cds_service.fhir.resources import NAMESPACE, UCUM, concept
from cds_service.fhir.subjects import reference_to
from inference.beats.findings import Ectopics, Ectopy
from inference.device import disagreements
from inference.interpretation import Interpretation, Span, TwelveLeadReading
from inference.signal.device_reading import DeviceReading
from inference.statements import Statement, rank
from knowledge import codes
from knowledge.context import Fact
from knowledge.stroke import StrokeRisk

Json = dict[str, Any]

# Of a long recording's episodes and pauses, only this many of the longest are listed.
MAX_LISTED_SPANS = 500


def extension(name: str, **value: object) -> Json:
    return {"url": f"{NAMESPACE}/StructureDefinition/{name}", **value}


def group(name: str, *parts: tuple[str, Json]) -> Json:
    """Return an extension with named parts, each given with its value."""
    return extension(name, extension=[{"url": part, **value} for part, value in parts])


def condition(name: str) -> Json:
    code = codes.snomed_code(name)
    return (concept(codes.SNOMED, code) if code else {}) | {"text": codes.label(name).capitalize()}


def quantity(value: float, unit: str) -> Json:
    return {"value": round(value, 2), "unit": unit, "system": UCUM, "code": unit}


def seconds_between(start_s: float, end_s: float) -> Json:
    return {"low": quantity(start_s, "s"), "high": quantity(end_s, "s")}


def statements(finding: Interpretation) -> Iterator[Json]:
    """Yield the severity, each statement with the gravest first, and who has corrected them."""
    yield extension("severity", valueCode=finding.severity.value)
    for statement in finding.statements:
        yield group("statement", *_statement(statement))
    if over_read := finding.over_read:
        yield group(
            "over-read",
            ("reader", {"valueString": over_read.reader}),
            ("time", {"valueInstant": over_read.time}),
            ("signed", {"valueBoolean": over_read.is_signed}),
            *(("automated", {"valueCode": each.code}) for each in over_read.automated),
        )


def _statement(statement: Statement) -> Iterator[tuple[str, Json]]:
    yield "code", {"valueCode": statement.code}
    if statement.scp:
        yield "scp", {"valueCode": statement.scp}
    if snomed := statement.snomed:
        yield "snomed", {"valueCoding": {"system": codes.SNOMED, "code": snomed}}
    yield "text", {"valueString": statement.text}
    yield "severity", {"valueCode": statement.severity.value}
    if statement.probability is not None:
        yield "probability", _percent(statement.probability)


def measurements(finding: Interpretation) -> Iterator[Json]:
    if finding.unreadable_reason:
        yield extension("reason", valueString=finding.unreadable_reason)
    for remark in sorted(finding.remarks, key=lambda remark: rank(remark.code, remark.variant)):
        sign = concept(f"{NAMESPACE}/CodeSystem/sign", remark.code) | {"text": remark.text}
        yield extension("sign", valueCodeableConcept=sign)

    longest_s = max((episode.duration_s for episode in finding.episodes), default=None)
    quantities = [
        ("ecg-af-probability", percentage(finding.af_probability), "%"),
        ("heart-rate", finding.heart_rate_bpm, "/min"),
        ("pr-interval", finding.pr_ms, "ms"),
        ("qrs-duration", finding.qrs_ms, "ms"),
        ("qt-interval", finding.qt_ms, "ms"),
        ("qtc-bazett", finding.qtc_bazett_ms, "ms"),
        ("qtc-fridericia", finding.qtc_fridericia_ms, "ms"),
        ("p-axis", finding.p_axis_deg, "deg"),
        ("qrs-axis", finding.qrs_axis_deg, "deg"),
        ("t-axis", finding.t_axis_deg, "deg"),
        ("duration", finding.duration_s, "s"),
        ("unreadable-time", finding.unreadable_s or None, "s"),
        ("af-burden", percentage(finding.af_burden), "%"),
        ("longest-af-episode", longest_s, "s"),
    ]
    for name, value, unit in quantities:
        if value is not None:
            yield extension(name, valueQuantity=quantity(value, unit))
    yield from _spans("af-episode", finding.episodes)
    yield from _spans("pause", finding.pauses)
    if finding.ectopy:
        yield from _beats(finding.ectopy)
    if finding.twelve_lead:
        yield group("twelve-lead", *_twelve_lead(finding.twelve_lead))
    if finding.device:
        differences = (("disagreement", {"valueString": d.text}) for d in disagreements(finding))
        yield group("device-reading", *_device_reading(finding.device), *differences)


def _device_reading(device: DeviceReading) -> Iterator[tuple[str, Json]]:
    quantities = [
        ("heart-rate", device.heart_rate_bpm, "/min"),
        ("pr-interval", device.pr_ms, "ms"),
        ("qrs-duration", device.qrs_ms, "ms"),
        ("qt-interval", device.qt_ms, "ms"),
        ("qtc", device.qtc_ms, "ms"),
        ("qrs-axis", device.qrs_axis_deg, "deg"),
    ]
    for name, value, unit in quantities:
        if value is not None:
            yield name, {"valueQuantity": quantity(value, unit)}
    yield from (("statement", {"valueString": text}) for text in device.statements)


def _spans(name: str, spans: tuple[Span, ...]) -> Iterator[Json]:
    if spans:
        yield extension(f"{name}-count", valueInteger=len(spans))
    longest = sorted(spans, key=lambda span: span.duration_s, reverse=True)[:MAX_LISTED_SPANS]
    for span in sorted(longest, key=lambda span: span.start_s):
        yield extension(name, valueRange=seconds_between(span.start_s, span.end_s))


def _beats(ectopy: Ectopy) -> Iterator[Json]:
    counts = ((label.value, {"valueInteger": count}) for label, count in ectopy.counts.items())
    yield group("beat-counts", *counts)
    for name, kind in {"ventricular": ectopy.ventricular, "atrial": ectopy.atrial}.items():
        if kind.count:
            yield group(f"{name}-ectopy", *_ectopics(kind))


def _ectopics(kind: Ectopics) -> Iterator[tuple[str, Json]]:
    yield "burden", {"valueQuantity": quantity(100 * kind.burden, "%")}
    counts = {
        "couplets": kind.couplets,
        "bigeminy-episodes": kind.bigeminy_episodes,
        "trigeminy-episodes": kind.trigeminy_episodes,
        "runs": kind.runs,
    }
    yield from ((name, {"valueInteger": count}) for name, count in counts.items())
    if kind.longest_run and kind.fastest_run:
        yield "longest-run", {"valueInteger": kind.longest_run.beats}
        yield "fastest-run", {"valueQuantity": quantity(kind.fastest_run.rate_bpm, "/min")}


def _twelve_lead(reading: TwelveLeadReading) -> Iterator[tuple[str, Json]]:
    if reading.category:
        yield "category", {"valueCode": reading.category.value}
    for name, probability in reading.probabilities.items():
        if probability is not None:
            yield name.replace("_", "-"), {"valueQuantity": quantity(100 * probability, "%")}
    yield from (("evidence", {"valueString": sentence}) for sentence in reading.evidence)
    if reading.st_elevation:
        yield "st-elevation", {"valueBoolean": True}
    if reading.obstacle:
        yield "withheld", {"valueCode": reading.obstacle.value}
        yield "reason", {"valueString": reading.reason}


def reasoning(
    assessment: Assessment, patient: Patient, facts: Mapping[str, Fact]
) -> Iterator[Json]:
    def sources(name: str) -> list[tuple[str, Json]]:
        if name in ("age", "sex"):
            return [("source", {"valueReference": reference_to(patient)})]
        references = facts[name].sources if name in facts else ()
        if name == "ecg":
            references = (f"Observation/{assessment.analysis.ecg.id}",)
        return [("source", {"valueReference": {"reference": url}}) for url in references]

    if assessment.situation:
        yield extension("situation", valueCode=assessment.situation.value)
    if risk := assessment.risk:
        yield extension("care-setting", valueCode=assessment.evidence.setting)
        yield extension("prior-probability", **_percent(risk.prior))
        for step in risk.steps:
            yield group(
                "evidence",
                ("node", {"valueCode": step.node}),
                ("state", {"valueString": step.state}),
                ("odds-factor", {"valueDecimal": float(f"{step.odds_factor:.4g}")}),
                ("probability", _percent(step.probability)),
                *sources(step.node),
            )
        if question := risk.most_informative:
            yield extension("most-informative", valueCode=question.node)
    for factor in assessment.worth_checking:
        yield group(
            "worth-checking",
            ("condition", {"valueCodeableConcept": condition(factor.concept)}),
            ("probability", _percent(factor.probability)),
        )
    if stroke := assessment.stroke_risk:
        yield _scores(stroke)
        for item in (each for each in stroke.items if each.points is not None):
            points = ("points", {"valueInteger": item.points})
            yield group(
                "stroke-item", ("item", {"valueCode": item.name}), points, *sources(item.name)
            )


def _scores(stroke: StrokeRisk) -> Json:
    return group(
        "stroke-risk",
        ("cha2ds2-vasc", {"valueInteger": stroke.vasc}),
        ("cha2ds2-va", {"valueInteger": stroke.va}),
        ("lower-bound", {"valueBoolean": stroke.is_lower_bound}),
        *(("not-governed", {"valueCodeableConcept": condition(c)}) for c in stroke.not_governed),
    )


def _percent(probability: float) -> Json:
    return {"valueQuantity": quantity(100 * probability, "%")}
