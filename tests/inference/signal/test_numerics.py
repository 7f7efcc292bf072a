"""Filters, the reading of the network's marks, and the scoring of detections."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching

from inference.models import shipped
from inference.signal import wave_network
from inference.signal.filters import TRACE_RATE_HZ, band_limit, find_missing
from inference.signal.median_beat import lanczos, upsample
from inference.signal.simulate import simulate
from inference.signal.traces import align_leads, moving_max, sliding_windows, standardise_each
from inference.signal.wave_network import draw_peaks, draw_regions, find_peaks, find_regions
from inference.signal.waves import run_rates_bpm
from inference.training.figures import match, tally

rates_hz = st.floats(100, 4000)
spaced_times_s = st.lists(st.floats(0.25, 2), max_size=12).map(np.cumsum)
times_s = st.lists(st.integers(0, 300), min_size=1, max_size=20).map(lambda t: np.sort(t) / 128)


def sine(frequency_hz, rate_hz):
    time_s = np.arange(round(20 * rate_hz)) / rate_hz
    return np.sin(2 * np.pi * frequency_hz * time_s + 1).astype(np.float32)


@given(st.floats(2, 25), rates_hz)
def test_the_band_of_an_ecg_passes_undelayed(frequency_hz, rate_hz):
    trace = band_limit(sine(frequency_hz, rate_hz) + 100, rate_hz)
    slip = 2 * np.pi * frequency_hz * 0.5 / rate_hz * (rate_hz % 1 > 0)  # half a sample at most
    expected = sine(frequency_hz, TRACE_RATE_HZ)
    assert trace[250:-250] == pytest.approx(expected[250:-250], abs=0.01 + slip)


@given(st.sampled_from([0.05, 49.8, 50, 60]), rates_hz)
def test_wander_and_hum_are_removed(frequency_hz, rate_hz):
    assert np.abs(band_limit(sine(frequency_hz, rate_hz), rate_hz)[250:-250]).max() < 0.02


@pytest.mark.parametrize("rate_hz", [100, 128, 250, 257, 360, 500, 333.3])
def test_a_long_lead_is_filtered_alike_alone_and_among_many(rate_hz):
    """One long lead is split into phases for its FFT, and many are not."""
    leads = np.random.default_rng(0).normal(size=(4, round(620 * rate_hz))).astype(np.float32)
    alone, among_many = band_limit(leads[0], rate_hz), band_limit(leads, rate_hz)[0]
    np.testing.assert_allclose(alone, among_many, atol=1e-5)


@pytest.mark.parametrize("length", [2048, 2049, 5003])
def test_the_wave_network_gives_in_pieces_what_it_gives_in_one_run(monkeypatch, length):
    traces = standardise_each(align_leads(simulate("af", duration_s=45)).traces)[:, :length]
    whole = wave_network.run_network(traces, shipped())
    monkeypatch.setattr(wave_network, "_PIECE_SAMPLES", 1024)
    for found, expected in zip(wave_network.run_network(traces, shipped()), whole, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-6)


@given(st.lists(st.tuples(st.integers(0, 4999), st.integers(1, 400)), min_size=1, max_size=8))
def test_a_gap_is_bridged_by_a_straight_line_wherever_it_lies(gaps):
    leads = np.linspace([0, 3], [1, -2], 5000, dtype=np.float32).T
    missing = np.zeros(leads.shape, bool)
    for start, length in gaps:
        missing[:, start : start + length] = True
    traces = band_limit(np.where(missing, np.float32("nan"), leads), 250)
    known = np.flatnonzero(~missing[0]) // 2
    assert np.abs(traces[:, known[0] + 300 : known[-1] - 300]).max() < 0.03


@given(st.integers(1, 70), st.integers(0, 70), st.sampled_from([1, -2]))
def test_windows_and_their_maxima_are_those_of_numpy(length, more, step):
    rows = np.random.default_rng(more).normal(size=(3, 2 * (length + more)))[:, ::step]
    expected = sliding_window_view(rows, length, axis=-1)
    np.testing.assert_array_equal(sliding_windows(rows, length), expected)
    np.testing.assert_array_equal(moving_max(rows[0], length), expected[0].max(axis=1))


@pytest.mark.parametrize("factor", [4, 8])
def test_upsampling_is_lanczos_interpolation_up_to_the_ends(factor):
    rows = np.random.default_rng(0).normal(size=(2, 40))
    weights = lanczos(np.arange(40 * factor)[:, None] / factor - np.arange(40))
    assert upsample(rows, factor) == pytest.approx(rows @ weights.T)
    assert upsample(rows, factor)[:, ::factor] == pytest.approx(rows)


def test_a_frozen_stretch_is_missing_but_a_clipped_peak_is_not():
    samples = sine(1, 500).clip(max=0.5)
    samples[5000:6500] = 7
    missing = np.flatnonzero(find_missing(samples, 500))
    assert missing[[0, -1]] == pytest.approx([5000, 6500], abs=15)
    assert (np.diff(missing) == 1).all()


@given(spaced_times_s, st.floats(0.3, 1))
def test_peaks_are_read_back_with_their_confidence(peaks_s, confidence):
    found = find_peaks(
        confidence * draw_peaks(peaks_s, 3200), min_confidence=0.2, min_distance_s=0.2
    )
    assert found.time_s == pytest.approx(peaks_s, abs=0.001)
    assert found.confidence == pytest.approx(confidence, abs=0.01)


def test_of_two_close_peaks_the_surer_stays():
    row = 0.6 * draw_peaks(np.array([1.0]), 500) + 0.9 * draw_peaks(np.array([1.17]), 500)
    assert find_peaks(row, 0.5, min_distance_s=0.2).time_s == pytest.approx([1.17], abs=0.002)


@given(spaced_times_s, st.floats(0.04, 0.2))
def test_regions_are_read_back_to_a_fraction_of_a_sample(onsets_s, width_s):
    bounds_s = np.column_stack([onsets_s, onsets_s + width_s])
    assert find_regions(draw_regions(bounds_s, 3200)) == pytest.approx(bounds_s, abs=0.001)


def test_a_bound_beyond_the_recording_is_unknown():
    found_s = find_regions(draw_regions(np.array([[-1, 0.2], [0.9, 2]]), 125))
    assert np.isnan(found_s).tolist() == [[True, False], [False, True]]


@given(times_s, times_s)
def test_matching_is_one_to_one_and_as_large_as_can_be(reference_s, found_s):
    close = np.abs(reference_s[:, None] - found_s) <= 0.15
    reference, found = match(reference_s, found_s, 0.15).T
    assert close[reference, found].all()
    assert len(set(reference)) == len(set(found)) == len(found)
    assert len(found) == (maximum_bipartite_matching(csr_array(close)) >= 0).sum()


def test_a_second_detection_of_one_beat_is_false():
    assert tally(np.array([1.0, 2.0]), np.array([0.95, 1.05]), 0.15).tolist() == [[0, 1], [1, 1]]


def test_a_run_has_a_rate_only_if_all_of_its_intervals_are_known():
    time_s = np.array([0.0, 1.0, 2.0, 2.5, 3.0])
    assert run_rates_bpm(time_s, 3).tolist() == [60, 80, 120]
    rr_ms = np.array([np.nan, 1000, 1000, 500, np.nan])
    np.testing.assert_array_equal(run_rates_bpm(time_s, 3, rr_ms), [60, 80, np.nan])
    assert not len(run_rates_bpm(time_s, 7, rr_ms))
