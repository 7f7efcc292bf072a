"""The `scp` model: its inputs for a segment, and a calibrated probability for each output.

The inputs and their order are part of the shipped model. Training and serving both make them here.
"""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple, TypedDict

import numpy as np
from numpy.typing import NDArray

from inference.interpretation import DIAGNOSES, WithholdReason
from inference.models import ModelError, ModelSet
from inference.signal.filters import TRACE_RATE_HZ
from inference.signal.median_beat import BEAT_SAMPLES, subtract_median_beat
from inference.signal.traces import clip_indices, fast_median
from inference.signal.waves import Floats
from inference.twelve_lead.leads import INDEPENDENT_LEADS
from inference.twelve_lead.measurements import MEASUREMENT_NAMES
from inference.twelve_lead.segment import Segment

MODEL_NAME = "scp"
NETWORK_FILE, SETTINGS_FILE = f"{MODEL_NAME}.network.onnx", f"{MODEL_NAME}.json"

SCP_CODES = (
    "NORM", "IMI", "ILMI", "IPMI", "IPLMI", "AMI", "ASMI", "ALMI", "LMI", "PMI",
    "INJIN", "INJIL", "INJAS", "INJAL", "INJLA", "QWAVE", "ANEUR",
    "ISC_", "ISCIN", "ISCIL", "ISCAN", "ISCAS", "ISCAL", "ISCLA",
    "NDT", "NST_", "STD_", "STE_", "LOWT", "NT_", "INVT", "TAB_", "DIG", "EL", "LNGQT",
    "LVH", "VCLVH", "RVH", "SEHYP", "LAO/LAE", "RAO/RAE", "LVOLT", "HVOLT", "ABQRS",
    "LAFB", "LPFB", "IRBBB", "CRBBB", "ILBBB", "CLBBB", "IVCD", "WPW",
    "LPR", "1AVB", "2AVB", "3AVB", "PAC", "PVC", "PRC(S)", "BIGU", "TRIGU",
    "SR", "SBRAD", "STACH", "SARRH", "SVARR", "AFIB", "AFLT", "SVTAC", "PSVT", "PACE",
)  # fmt: skip
"""The 71 statements of PTB-XL, spelt as there."""

ACUTE = "acute"
REVERSAL = WithholdReason.ARM_LEAD_REVERSAL.value
OUTPUTS = (*SCP_CODES, ACUTE, *DIAGNOSES, REVERSAL)

_TIMING = [
    MEASUREMENT_NAMES.index(name)
    for name in ("heart_rate_bpm", "rr_variation", "rr_shortest_share", "odd_beat_share")
]
_TIMING_SCALE = np.array([0.01, 5, 1, 3])
# The leads that show atrial activity best, and the lower edges of its frequency bands.
_ATRIAL_LEADS = [INDEPENDENT_LEADS.index(lead) for lead in ("II", "V1")]
_BANDS_HZ = np.array([1, 3, 4, 5, 6, 7.5, 10, 20])
# The strip shows these leads whole, beside the remainder of all eight.
_WHOLE_LEADS = [INDEPENDENT_LEADS.index(lead) for lead in ("II", "V1", "V5")]
# No ECG comes near this. It keeps the inputs finite when a recording's unit is wrong.
_MAX_MV = 50


class Settings(TypedDict):
    """The content of `scp.json`. A logit times its slope, plus its intercept, is calibrated."""

    outputs: list[str]
    slopes: list[float]
    intercepts: list[float]
    thresholds: dict[str, float]


class WaveTimes(NamedTuple):
    """A segment's beats, the P wave of each or NaN, and the P waves that no beat follows.

    Times are seconds from the start of the segment.
    """

    beats_s: Floats
    p_waves_s: Floats
    lone_p_s: Floats


class Inputs(NamedTuple):
    """What the network reads of one segment, or with a further first axis, of several.

    `beat` is (channel, sample): the median beat's eight leads, then four constant measures of
    timing. `strip` is (channel, sample) at half the traces' rate: the eight leads less the median
    beat, three leads whole, then three channels that mark the waves. `features` are the median
    beat's measurements, then statistics of the rhythm.
    """

    beat: NDArray[np.float32]
    strip: NDArray[np.float32]
    features: NDArray[np.float32]


def probabilities(models: ModelSet, inputs: Inputs) -> dict[str, float]:
    """Return the calibrated probability of each of `OUTPUTS`."""
    settings: Settings = models.settings(SETTINGS_FILE)
    if tuple(settings["outputs"]) != OUTPUTS:
        raise ModelError(f"The {MODEL_NAME} model was trained for other outputs. Retrain it.")
    [[logits]] = models.run(NETWORK_FILE, {k: v[None] for k, v in inputs._asdict().items()})
    return dict(zip(OUTPUTS, calibrated(logits, settings).tolist(), strict=True))


def calibrated(logits: NDArray[np.float32], settings: Settings) -> Floats:
    log_odds = logits * np.array(settings["slopes"]) + settings["intercepts"]
    return np.asarray(1 / (1 + np.exp(-log_odds.clip(-15, 15))))


def network_inputs(segment: Segment, waves: WaveTimes) -> Inputs:
    """Return finite inputs for any segment. Without a median beat, that input is zero."""
    traces_mv = segment.leads.traces_mv
    beat_mv, remainder_mv = np.zeros((len(traces_mv), BEAT_SAMPLES)), traces_mv.astype(float)
    if segment.beat:
        beat_mv = segment.beat.leads_mv
        remainder_mv = subtract_median_beat(traces_mv, waves.beats_s, segment.beat)
    timing = np.repeat((segment.features[_TIMING] * _TIMING_SCALE)[:, None], BEAT_SAMPLES, axis=1)
    leads_mv = np.concatenate([remainder_mv, traces_mv[_WHOLE_LEADS]]).clip(-_MAX_MV, _MAX_MV)
    halved_mv = (leads_mv[:, :-1:2] + leads_mv[:, 1::2]) / 2
    features = segment.features, _rhythm_statistics(waves), _spectra(leads_mv[_ATRIAL_LEADS])
    return Inputs(
        np.concatenate([beat_mv.clip(-_MAX_MV, _MAX_MV), timing], dtype=np.float32),
        np.concatenate([halved_mv, _marks(waves, halved_mv.shape[1])], dtype=np.float32),
        np.concatenate(features, dtype=np.float32),
    )


def _marks(waves: WaveTimes, length: int) -> Floats:
    """Return channels that mark the beats, how early or late each comes, and the P waves."""

    def pulses(times_s: Floats, heights: Floats | float) -> Floats:
        at = clip_indices((times_s * TRACE_RATE_HZ / 2).astype(int), length)
        spikes = np.bincount(at, heights * np.ones(len(at)), length)
        return np.asarray(np.convolve(spikes, [1, 1, 1], "same"), np.float64)

    log_rr = _log_rr(waves)
    lateness = 5 * (log_rr - fast_median(log_rr)).clip(-0.7, 0.7) if len(log_rr) else log_rr
    p_waves = pulses(waves.p_waves_s[~np.isnan(waves.p_waves_s)], 1) - pulses(waves.lone_p_s, 2)
    return np.array([pulses(waves.beats_s, 1), pulses(waves.beats_s[1:], lateness), p_waves])


def _log_rr(waves: WaveTimes) -> Floats:
    return np.asarray(np.log(np.maximum(np.diff(waves.beats_s), 0.1)))


def _rhythm_statistics(waves: WaveTimes) -> Floats:
    """Describe the RR intervals, their changes over one to three beats, and the P waves."""
    log_rr = _log_rr(waves)
    typical = float(fast_median(log_rr)) if len(log_rr) else 0.0
    p_to_qrs_s = waves.beats_s - waves.p_waves_s
    p_to_qrs_s = p_to_qrs_s[~np.isnan(p_to_qrs_s)]
    changes = [np.abs(log_rr[lag:] - log_rr[:-lag]) for lag in (1, 2, 3)]
    series = log_rr, log_rr - typical, np.diff(log_rr), *changes, p_to_qrs_s, np.diff(p_to_qrs_s)
    per_beat = np.array([len(p_to_qrs_s), len(waves.lone_p_s)]) / max(len(waves.beats_s), 1)
    return np.concatenate([*map(_summary, series), per_beat])


def _summary(values: Floats) -> Sequence[float]:
    """Return the extremes, the quartiles and the standard deviation, or zeros for no values."""
    ranked = sorted(values.tolist()) or [0.0]
    mean, last = fmean(ranked), len(ranked) - 1
    deviation = fmean([(value - mean) ** 2 for value in ranked]) ** 0.5
    return [*(ranked[(quarter * last + 2) // 4] for quarter in range(5)), deviation]


def _spectra(leads_mv: Floats) -> Floats:
    """Return each lead's power in each band, and the share of it at the strongest frequency."""
    power = np.abs(np.fft.rfft(leads_mv, norm="forward")) ** 2 + 1e-12
    edges = (_BANDS_HZ * leads_mv.shape[1] / TRACE_RATE_HZ).astype(int)
    bands = np.add.reduceat(power, edges, axis=1)
    peaks = np.maximum.reduceat(power, edges, axis=1) / bands
    return np.concatenate([np.log(bands), peaks], axis=None)
