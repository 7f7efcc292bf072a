"""Scans a recording of any length in chunks, and keeps only what the findings need.

The samples of only a few chunks are held at once, which bounds the memory.
"""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, fields, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from inference.beats.labelling import BeatLabels, label_beats
from inference.danger.episodes import VentricularRhythm, in_rhythms, merge_rhythms, relabelled
from inference.danger.pauses import find_pauses
from inference.danger.rates import fast_runs, slow_runs, trusted_intervals_ms
from inference.danger.ventricular import find_ventricular_rhythms
from inference.interpretation import Rhythm
from inference.limits import VF_S
from inference.models import ModelSet
from inference.rhythm.atrial import atrial_signs
from inference.rhythm.conduction import BLOCKS, p_waves_refute_af
from inference.rhythm.model import (
    RhythmModel,
    af_if_readable,
    extract_window_features,
    with_af_probability,
)
from inference.rhythm.signs import SignEvent
from inference.rhythm.windows import RhythmWindow, cut_window, window_edges_s
from inference.signal.delineation import delineate
from inference.signal.filters import runs
from inference.signal.recording import Recording, RecordingSource
from inference.signal.traces import clip_indices, share
from inference.signal.waves import Delineation

_CHUNK_WINDOWS = 20
_MARGIN_S = 10
# One more chunk is read ahead than there are threads, so that none of them waits for the caller.
_THREADS, _CHUNKS_AHEAD = 2, 3
# Our own choice: the atria cannot be judged in a window of which this share is VT or VF.
_MAX_VENTRICULAR_SHARE = 0.3
# Our own choice too: how long a shock can mimic beats, and how long a beat is awaited after it.
_SHOCK_S, _AFTER_SHOCK_S = 2, 30

# A beat takes 35 bytes, so a week of them takes 27 MB.
_MEASURED = [("time_s", "f8"), ("p_peak_s", "f8"), ("p_wave", "i1")] + [
    (name, "f4") for name in ("rr_ms", "pr_ms", "qrs_ms", "qt_ms")
]
BEAT = np.dtype([*_MEASURED, ("label", "i1"), ("label_in_af", "i1")])


@dataclass(frozen=True, eq=False)
class Timeline:
    """A recording, or a chunk of one, without its samples.

    `beats` has the fields of `BEAT`, and `pauses_s` a start and an end in each row. `good_signal`
    and `dead` are the signal layer's `readable` and `dead` for each second, and `ventricular` marks
    the seconds of VT or VF. `window_s`, `probabilities` and `rhythms` have a row for each window.
    `features` has a row for each chunk: that of its window with the highest probability of AF,
    which is in `max_af_probability`.
    """

    beats: NDArray[Any]
    lone_p_s: NDArray[np.float64]
    pauses_s: NDArray[np.float64]
    sign_events: NDArray[np.object_]
    ventricular_rhythms: NDArray[np.object_]
    good_signal: NDArray[np.bool_]
    dead: NDArray[np.bool_]
    ventricular: NDArray[np.bool_]
    window_s: NDArray[np.intp]
    probabilities: NDArray[np.float64]
    rhythms: NDArray[np.str_]
    features: NDArray[np.float32]
    max_af_probability: NDArray[np.float64]

    @property
    def is_strip(self) -> bool:
        """Whether the recording is short enough to be classified as one window."""
        return len(self.window_s) == 1

    @property
    def readable(self) -> NDArray[np.bool_]:
        """The seconds that both the signal layer and the rhythm model could read."""
        return np.asarray(self.good_signal & self.per_second(self.rhythms != Rhythm.UNREADABLE))

    @property
    def without_beats(self) -> NDArray[np.bool_]:
        """The seconds outside VT and VF in which a beat would be expected, and none was found.

        They are readable, or they follow sustained VT or VF. A shock leaves the signal unreadable
        for a while, which must not hide that no beat came after it.
        """
        is_active = self.ventricular.copy()
        is_active[clip_indices(self.beats["time_s"].astype(int), len(is_active))] = True
        expected = self.good_signal.copy()
        for start, end in zip(*runs(self.ventricular), strict=True):
            if end - start >= VF_S:
                # The shock itself may pass for a beat.
                after = slice(end + _SHOCK_S, end + _AFTER_SHOCK_S)
                expected[end : after.start] = True
                expected[after] |= ~np.logical_or.accumulate(is_active[after])
        return expected & ~is_active

    def per_second(self, by_window: NDArray[Any]) -> NDArray[Any]:
        """Expand one value for each window to one for each second."""
        return np.repeat(by_window, self.window_s)


def scan(
    source: RecordingSource,
    models: ModelSet,
    progress: Callable[[float], None] | None = None,
    af_probability: float | None = None,
) -> Timeline:
    """Analyse a recording chunk by chunk. The last two arguments are those of `analyze`."""
    edges_s = window_edges_s(source.duration_s)
    firsts = range(0, len(edges_s) - 1, _CHUNK_WINDOWS)
    by_chunk_s = [edges_s[first : first + _CHUNK_WINDOWS + 1] for first in firsts]
    chunks: list[Timeline] = []
    for own_s, detected in zip(by_chunk_s, _detections(source, by_chunk_s, models), strict=True):
        chunk = _scan_chunk(detected, own_s, models, af_probability)
        if chunks and not chunks[-1].good_signal[-_MARGIN_S:].any():
            chunk = _unreadable_until_first_beat(chunk, own_s[0])
        chunks.append(chunk)
        if progress:
            progress(own_s[-1] / edges_s[-1])
    whole = chunks[0]
    if len(chunks) > 1:
        parts = ([getattr(chunk, field.name) for chunk in chunks] for field in fields(Timeline))
        whole = Timeline(*map(np.concatenate, parts))
    rhythms = merge_rhythms(whole.ventricular_rhythms, whole.beats["time_s"])
    events = [*(SignEvent(each.statement(), each.gravity) for each in rhythms), *whole.sign_events]
    return replace(
        whole, sign_events=np.array(events, object), ventricular_rhythms=np.array(rhythms, object)
    )


class _Detection(NamedTuple):
    """What the networks find in a whole chunk, before it is divided into windows."""

    delineation: Delineation
    labels: BeatLabels
    ventricular_rhythms: list[VentricularRhythm]


def _detect(section: Recording, models: ModelSet) -> _Detection:
    delineation = delineate(section, models)
    labels = label_beats(delineation, models)
    rhythms = find_ventricular_rhythms(delineation, labels.label, models)
    return _Detection(delineation, labels, rhythms)


def _detections(
    source: RecordingSource, by_chunk_s: list[list[int]], models: ModelSet
) -> Iterator[_Detection]:
    """Run `_detect` on each chunk, in other threads while the caller works on those before it.

    That is over half of the work, and most of it releases Python's lock. The source is read in the
    caller's thread, since it may hold a database connection.
    """
    sections = (_with_margins(source, edges_s) for edges_s in by_chunk_s)
    if len(by_chunk_s) == 1:
        yield _detect(next(sections), models)
        return
    with ThreadPoolExecutor(_THREADS) as threads:
        ahead: deque[Future[_Detection]] = deque()
        for section in sections:
            ahead.append(threads.submit(_detect, section, models))
            if len(ahead) > _CHUNKS_AHEAD:
                yield ahead.popleft().result()
        yield from (each.result() for each in ahead)


def _with_margins(source: RecordingSource, edges_s: list[int]) -> Recording:
    """Read a chunk with a margin on each side, so that a beat or pause at an edge is whole."""
    return source.section(_origin_s(edges_s), min(edges_s[-1] + _MARGIN_S, source.duration_s))


def _origin_s(edges_s: list[int]) -> int:
    return max(edges_s[0] - _MARGIN_S, 0)


def _unreadable_until_first_beat(chunk: Timeline, start_s: int) -> Timeline:
    """Carry lead-off over from the chunk before, so that its flat line is not taken for a pause."""
    first_s = chunk.beats["time_s"].min(initial=start_s + len(chunk.good_signal))
    return replace(
        chunk,
        good_signal=chunk.good_signal
        & (np.arange(len(chunk.good_signal)) >= int(first_s) - start_s),
        pauses_s=chunk.pauses_s[chunk.pauses_s[:, 0] >= first_s - 1],
    )


def _scan_chunk(
    detected: _Detection, edges_s: list[int], models: ModelSet, af_probability: float | None
) -> Timeline:
    """Analyse the windows between these edges, in a section that `_with_margins` read."""
    origin_s = _origin_s(edges_s)
    edges_s = [edge - origin_s for edge in edges_s]
    start_s, end_s = edges_s[0], edges_s[-1]

    delineation, labels, found = detected
    ventricular = in_rhythms(found, np.arange(0.5, end_s))

    model = RhythmModel(models)
    windows = [cut_window(delineation, *bounds) for bounds in pairwise(edges_s)]
    inputs = [extract_window_features(window) for window in windows]
    probabilities = model.probabilities(inputs)
    if af_probability is not None:
        probabilities = with_af_probability(probabilities, af_probability)
    rhythms = model.rhythms(probabilities)
    # Dropped beats and VT make a rhythm irregular too, and are no evidence of AF.
    for row, (window, of_af) in enumerate(zip(windows, af_if_readable(probabilities), strict=True)):
        is_af = rhythms[row] == Rhythm.AF
        if _is_ventricular(window, ventricular) or (is_af and p_waves_refute_af(window, of_af)):
            probabilities[[row]] = with_af_probability(probabilities[[row]], model.af_prior)
            rhythms[row] = Rhythm.OTHER
    sign_events = [
        *_extreme_rates(delineation, windows, rhythms, found),
        *_atrial_signs(windows, rhythms, ventricular),
    ]

    beats = np.empty(len(delineation.beats), BEAT)
    for name, _ in _MEASURED:
        beats[name] = getattr(delineation.beats, name)
    beats["label"], beats["label_in_af"] = relabelled(labels, delineation.beats.time_s, found)
    # What was taken for a beat inside a pause is a P wave, and VF has no beats.
    pauses_s, time_s = find_pauses(delineation), delineation.beats.time_s
    in_pause = ((time_s > pauses_s[:, :1]) & (time_s < pauses_s[:, 1:])).any(axis=0)
    in_vf = in_rhythms([each for each in found if each.is_fibrillation], time_s)
    beats = beats[(time_s >= start_s) & (time_s < end_s) & ~in_pause & ~in_vf]
    beats["time_s"] += origin_s
    beats["p_peak_s"] += origin_s
    return Timeline(
        beats=beats,
        lone_p_s=np.concatenate([window.lone_p_s for window in windows]) + origin_s,
        pauses_s=pauses_s + origin_s,
        sign_events=np.array([event.later(origin_s) for event in sign_events], object),
        ventricular_rhythms=np.array([each.later(origin_s) for each in found], object),
        good_signal=delineation.quality.readable[start_s:end_s],
        dead=delineation.quality.dead[start_s:end_s],
        ventricular=ventricular[start_s:],
        window_s=np.diff(edges_s),
        probabilities=probabilities,
        rhythms=rhythms,
        features=inputs[probabilities[:, 1].argmax()].features[None],
        max_af_probability=probabilities[:, 1].max(keepdims=True),
    )


def _is_ventricular(window: RhythmWindow, ventricular: NDArray[np.bool_]) -> bool:
    return share(_seconds_of(window, ventricular)) >= _MAX_VENTRICULAR_SHARE


def _seconds_of(window: RhythmWindow, seconds: NDArray[np.bool_]) -> NDArray[np.bool_]:
    return seconds[window.start_s : window.start_s + len(window.readable)]


def _extreme_rates(
    delineation: Delineation,
    windows: list[RhythmWindow],
    rhythms: NDArray[np.str_],
    ventricular: list[VentricularRhythm],
) -> Iterator[SignEvent]:
    """Yield the extreme rates outside VT. A beat in a margin takes the nearest window's class."""
    time_s = delineation.beats.time_s
    of_beats = rhythms[np.searchsorted([window.start_s for window in windows[1:]], time_s)]
    rr_ms = trusted_intervals_ms(delineation, in_noise=of_beats == Rhythm.UNREADABLE)
    rr_ms = np.where(in_rhythms(ventricular, time_s), np.nan, rr_ms)
    for start_s, end_s, (at_s, rate_bpm) in slow_runs(time_s, rr_ms):
        # Rounding down keeps the stated rate under the limit.
        sign = SignEvent.of("extreme-bradycardia", at_s, -rate_bpm, rate_bpm=int(rate_bpm))
        yield sign.lasting(start_s, end_s)
    # AF has fast stretches at any mean rate, so `atrial_signs` judges it over whole windows.
    outside_af_ms = np.where(of_beats == Rhythm.AF, np.nan, rr_ms)
    for start_s, end_s, (at_s, rate_bpm) in fast_runs(time_s, outside_af_ms):
        sign = SignEvent.of("extreme-tachycardia", at_s, rate_bpm, rate_bpm=rate_bpm)
        yield sign.lasting(start_s, end_s)


def _atrial_signs(
    windows: list[RhythmWindow], rhythms: NDArray[np.str_], ventricular: NDArray[np.bool_]
) -> Iterator[SignEvent]:
    """Yield the atrial signs. VT would pass for flutter, and its P waves for blocked ones."""
    for window, rhythm in zip(windows, map(Rhythm, rhythms), strict=True):
        has_vt = _seconds_of(window, ventricular).any()
        for event in atrial_signs(window, rhythm):
            if not (has_vt and event.code in {"suspected-flutter", *BLOCKS}):
                yield event.lasting(event.time_s, window.start_s + len(window.readable))
