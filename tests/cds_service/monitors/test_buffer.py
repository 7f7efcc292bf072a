"""A bed's buffer."""

import time
import tracemalloc
from dataclasses import replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from cds_service.domain.ecgs import WaveformSegment
from cds_service.domain.patients import Patient
from cds_service.fhir import wire
from cds_service.fhir.observations import find_ecg
from cds_service.monitors.beds import BedRegistry, Encounter
from cds_service.monitors.buffer import MAX_CHANNELS, WaveformBuffer
from cds_service.usecases.monitoring import _read_back, write_observation

EPOCH_S = 1.8e9


def second(number, name="II", rate_hz=100, late_s=0.0):
    """Each sample is its own number in the channel."""
    counts = np.arange(number * rate_hz, (number + 1) * rate_hz, dtype=np.float32)
    return WaveformSegment(
        (name, 0), name, counts, rate_hz, 1.0, "mV", EPOCH_S + number + 1 + late_s
    )


def holding(segments):
    buffer = WaveformBuffer()
    buffer.add(segments)
    return buffer


@given(st.lists(st.integers(0, 29), max_size=80), st.sampled_from([60, 240, 256, 500]))
def test_segments_lie_at_their_own_times_in_any_order_and_gaps_stay_gaps(numbers, rate_hz):
    numbers = [*numbers, 29, 0]
    window = holding(second(number, rate_hz=rate_hz) for number in numbers).window_until(
        EPOCH_S + 30
    )
    expected = np.arange(30.0 * rate_hz)
    expected[~np.isin(expected // rate_hz, numbers)] = np.nan
    np.testing.assert_equal(window.channels[0].counts, expected)
    assert bool(window.doubt) == (not set(range(16, 30)) <= set(numbers))


def test_jitter_and_drift_make_no_gap():
    jitter_s = np.random.default_rng(0).uniform(-0.04, 0.04, 500) + np.arange(500) * 0.002
    buffer = holding(second(number, late_s=late_s) for number, late_s in enumerate(jitter_s))
    window = buffer.window_until(buffer.end_s)
    assert (window.channels[0].counts.tolist(), window.doubt) == (list(range(44_000, 50_000)), None)


def test_signal_from_before_a_clock_was_set_is_dropped():
    for late_s in -3, -3600, 3600:
        buffer = holding([*map(second, range(30)), second(30, late_s=late_s)])
        assert buffer.window_until(buffer.end_s).channels[0].counts.tolist() == list(
            range(3000, 3100)
        )


def test_a_change_of_gain_keeps_the_signal():
    finer = replace(second(1), factor=0.5, counts=2 * second(1).counts)
    (channel,) = holding([second(0), finer]).window_until(EPOCH_S + 2).channels
    assert (channel.counts * channel.factor).tolist() == list(range(200))


def test_an_alarm_is_reached_when_every_channel_still_in_use_has_come():
    buffer = holding([second(0, "I"), second(28, "pleth"), second(29)])
    assert not buffer.reaches(EPOCH_S + 30)
    buffer.add([second(29, "pleth")])
    assert buffer.reaches(EPOCH_S + 30)
    assert not buffer.reaches(EPOCH_S + 30.2)
    assert "No waveform reached" in buffer.window_until(EPOCH_S + 30.2).doubt


def test_a_stream_without_times_is_in_doubt():
    encounter = Encounter()
    encounter.add([replace(second(0), end_s=None)])
    assert "without their own times" in encounter.buffer.window_until(encounter.buffer.end_s).doubt


def test_a_new_patients_backlog_is_theirs_alone_and_takes_the_bed_when_it_has_caught_up():
    beds, late_s = BedRegistry(), time.time() - EPOCH_S - 60
    beds.note_message("bed", None)

    def send(name, numbers):
        for segment in (second(number, name, late_s=late_s) for number in numbers):
            encounter = beds.encounter_for("bed", Patient("s", name), segment.end_s)
            encounter.add([segment])
        return encounter

    earlier = send("I", range(60))
    later = send("II", range(40))
    assert (beds.note_message("bed", None), earlier.has_ended) == (earlier, False)
    assert send("II", range(40, 60)) is later is beds.note_message("bed", None)
    (channel,) = later.buffer.window_until(later.buffer.end_s).channels
    assert (channel.name, channel.duration_s, earlier.has_ended) == ("II", 60, True)


def test_memory_is_bounded():
    tracemalloc.start()
    buffer = holding(second(n, name) for n in range(1000) for name in ("II", f"lead {n}"))
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 100_000
    assert len(buffer.window_until(buffer.end_s).channels) == MAX_CHANNELS


def test_the_stored_observation_keeps_each_channel_and_sample():
    names = "II", "II", "ECG", "ECG", "pleth", "arterial pressure", "arterial pressure"
    counts = np.array([10, -0.125, np.nan, 1234.5, 0, -32767], np.float32)
    segments = [replace(second(0, name), counts=counts, factor=0.25) for name in names]
    written = write_observation("vt", Patient("s", "1"), "2026-03-01T09:30:00Z", segments)
    recording, _ = find_ecg(wire.parse(written), []).recording(as_alarm=True)
    assert (len(recording.channels), len(recording.pulses)) == (4, 3)
    for channel in recording.channels:
        np.testing.assert_allclose(channel.samples, counts / 4, atol=0.002)


@given(
    st.lists(st.integers(-(10**9), 10**9), min_size=1)
    | st.lists(st.floats(-1e9, 1e9, width=32) | st.just(np.nan), min_size=1)
)
def test_the_samples_that_are_judged_are_those_that_a_replay_reads(numbers):
    segments = [replace(second(0), counts=np.array(numbers, np.float32), factor=0.005)]
    written = write_observation("vt", Patient("s", "1"), "2026-03-01T09:30:00Z", segments)
    judged, replayed = (
        each.recording(as_alarm=True)[0].channels[0].samples
        for each in (_read_back(written, segments), find_ecg(wire.parse(written), []))
    )
    assert judged.tobytes() == replayed.tobytes()
