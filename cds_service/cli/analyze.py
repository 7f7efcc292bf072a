"""`analyze` reads ECG files and `triage` judges alarms, with no service and nothing stored."""

import json
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, replace
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING

import click
import msgspec

from cds_service.cli.common import (
    age_and_sex_options,
    files_argument,
    json_option,
    limits_options,
    models_options,
    read_observation,
    report_each,
)
from inference.alarms.alarm import ALARMS, Limits, Triage, Verdict

if TYPE_CHECKING:
    from inference.analysis import InterpretedEcg
    from inference.interpretation import Sex
    from inference.models import ModelSet
    from inference.signal.recording import RecordingSource

_BEATS_AT_ONCE = 1000
_COLOURS = {"info": None, "warning": "yellow", "critical": "red"}


@click.command()
@files_argument
@age_and_sex_options
@click.option("--rate", "rate_hz", type=float, metavar="HZ", help="A plain CSV's sampling rate.")
@click.option("--unit", metavar="UNIT", help="A plain CSV's unit: mV, uV, V or nV.")
@json_option
@models_options
def analyze(
    files: tuple[str, ...],
    age: int | None,
    sex: "Sex | None",
    rate_hz: float | None,
    unit: str | None,
    as_json: bool,
    models: "ModelSet",
) -> None:
    """Interpret ECGs: DICOM, XML, CSV, EDF, WFDB and more.

    The formats are DICOM waveform, GE MUSE, Philips Sierra, HL7 aECG, SCP-ECG, MFER, ISHNE, EDF,
    BDF, WFDB (.hea), Apple Health CSV, a plain CSV of samples, and FHIR JSON.

    The patient's age and sex set the limits of ST elevation. By default they are those in the file,
    and without any the highest limits apply.
    """
    from inference import analysis
    from inference.inputs import open_signal_file

    def describe(file: str, progress: Callable[[float], None]) -> Iterable[str]:
        opened = open_signal_file(Path(file), sampling_rate_hz=rate_hz, unit=unit)
        recording = opened or _read_fhir_file(Path(file))
        result = analysis.analyze(
            recording, age_years=age, sex=sex, models=models, progress=progress
        )
        return _as_json(file, result) if as_json else [_as_text(file, result)]

    report_each(files, describe, as_json=as_json)


def _read_fhir_file(path: Path) -> "RecordingSource":
    """Read a FHIR JSON file. The FHIR code is slow to import, so it is imported only here."""
    from cds_service.fhir.files import read_fhir_file

    return read_fhir_file(path)


def _as_json(file: str, result: "InterpretedEcg") -> Iterator[str]:
    """Yield the JSON in pieces, since a week of beats as one string would take too much memory."""
    # `beats` is the last field, so its list is left open here and filled below.
    yield json.dumps({"file": file} | replace(result, beats=()).to_dict()).removesuffix("]}")
    for first in range(0, len(result.beats), _BEATS_AT_ONCE):
        beats = msgspec.json.encode(result.beats[first : first + _BEATS_AT_ONCE])
        yield (", " if first else "") + msgspec.json.format(beats, indent=0).decode()[1:-1]
    yield "]}"


def _as_text(file: str, finding: "InterpretedEcg") -> str:
    from cds_service import narrative
    from cds_service.domain.assessments import urgency_of

    colour = _COLOURS[urgency_of(finding).indicator]
    headline = str(narrative.headline(finding))
    heading = click.style(headline, fg=colour, bold=True)
    lines = [f"Severity: {finding.severity}"]
    lines += [line for line in narrative.observations(finding) if line != headline]
    if finding.af_probability is not None:
        lines.append(f"Probability of AF: {narrative.percent(finding.af_probability)}")
    lines += _holter_lines(finding)
    lines += _device_lines(finding)
    return "\n  ".join([f"{file}: {heading}", *lines, *finding.notes, narrative.DISCLAIMER])


def _holter_lines(ecg: "InterpretedEcg") -> Iterator[str]:
    """Yield the Holter summary, or for a strip the time of each pause."""
    from inference.holter_wording import length, summary_rows

    def label(time_s: float) -> str:
        return str(timedelta(seconds=int(time_s)))

    if ecg.holter is None:
        yield from (f"Pause at {label(p.start_s)} for {length(p.duration_s)}" for p in ecg.pauses)
        return
    yield "Holter summary, with times from the start (--json lists every hour and event)"
    yield from (f"  {name}: {text}" for name, text in summary_rows(ecg, label))


def _device_lines(ecg: "InterpretedEcg") -> Iterator[str]:
    """Yield the ECG machine's measurements beside ours, its statements, and where we differ."""
    if (device := ecg.device) is None:
        return
    from inference.device import disagreements

    rows = [
        ("Rate (bpm)", device.heart_rate_bpm, ecg.heart_rate_bpm),
        ("PR (ms)", device.pr_ms, ecg.pr_ms),
        ("QRS (ms)", device.qrs_ms, ecg.qrs_ms),
        ("QT (ms)", device.qt_ms, ecg.qt_ms),
        ("QTc (ms)", device.qtc_ms, ecg.qtc_bazett_ms),
        ("QRS axis (°)", device.qrs_axis_deg, ecg.qrs_axis_deg),
    ]
    if rows := [row for row in rows if row[1] is not None]:
        yield f"{'':12}  ECG machine  This analysis"
    for name, theirs, ours in rows:
        formula = " (Bazett)" if ours and name.startswith("QTc") else ""
        yield f"{name:12}  {theirs:11.0f}  {'–' if ours is None else round(ours):>13}{formula}"
    if device.statements:
        yield f"The ECG machine's reading: {'; '.join(device.statements)}"
    for found in disagreements(ecg):
        yield click.style(found.text, fg="red", bold=True) if found.is_grave else found.text


_VERDICT_COLOURS = {Verdict.TRUE: "red", Verdict.FALSE: "green", Verdict.UNCERTAIN: "yellow"}


@click.command()
@files_argument
@click.option("--alarm", required=True, metavar="TYPE", help=f"One of {', '.join(ALARMS)}.")
@click.option(
    "--at",
    "alarm_s",
    type=click.FloatRange(0, 1e7),
    metavar="SECONDS",
    help="When the alarm sounded. Nothing later is read.  [default: the end]",
)
@json_option
@limits_options
@models_options
def triage(
    files: tuple[str, ...],
    alarm: str,
    alarm_s: float | None,
    as_json: bool,
    limits: Limits,
    models: "ModelSet",
) -> None:
    """Judge an alarm from the ECG, pleth and arterial pressure before it."""
    if alarm_s is not None and math.isnan(alarm_s):
        raise click.BadParameter("must be a number", param_hint="--at")

    def describe(file: str, _progress: object) -> list[str]:
        result = _triage_file(Path(file), alarm.lower(), alarm_s, limits, models)
        if as_json:
            fields = ("verdict", "true_probability", "reasons", "stretches")
            found = asdict(result)
            return [json.dumps({"file": file} | {name: found[name] for name in fields})]
        return [_verdict_as_text(file, result)]

    report_each(files, describe, as_json=as_json)


def _triage_file(
    path: Path, alarm: str, alarm_s: float | None, limits: Limits, models: "ModelSet"
) -> Triage:
    from inference import analysis
    from inference.alarms.evidence import align_ends
    from inference.inputs import open_signal_file

    source: RecordingSource | None = open_signal_file(path, with_pulses=True)
    if source is None:
        from cds_service.fhir.observations import read_alarm

        observation = read_observation(path, as_alarm=True)
        source = align_ends(observation.recording(as_alarm=True)[0])
        limits = limits.over(read_alarm(observation.fields, observation.resource.path).limits)
    return analysis.triage(source, alarm, at_s=alarm_s, limits=limits, models=models)


def _verdict_as_text(file: str, result: Triage) -> str:
    from cds_service import narrative

    word = click.style(result.verdict, fg=_VERDICT_COLOURS[result.verdict], bold=True)
    heading = narrative.verdict(word, result.true_probability)
    reasons = narrative.located_reasons(result)
    return "\n  ".join([f"{file}: {heading}", *reasons, narrative.DISCLAIMER])
