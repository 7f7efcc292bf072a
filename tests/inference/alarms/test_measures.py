"""Pulses, agreement between channels, and spectral purity."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from inference.alarms.beat_series import BeatSeries
from inference.alarms.features import spectral_purity
from inference.alarms.pulse_evidence import examine_pulses
from inference.signal.filters import band_limit
from inference.signal.pulses import find_pulses
from inference.signal.recording import ARTERIAL
from tests.support.bedside import altered, every, pulse_wave


@given(
    bpm=st.floats(30, 170), rate_hz=st.sampled_from([25, 60, 125, 500]), gain=st.floats(1e-3, 1e3)
)
def test_each_beat_gives_one_pulse_at_any_rate_and_gain(bpm, rate_hz, gain):
    beats_s = every(bpm, 1, 59)
    found = find_pulses(band_limit(gain * pulse_wave(beats_s, rate_hz=rate_hz).samples, rate_hz))
    assert found.time_s == pytest.approx(beats_s + 0.25, abs=0.05)


@pytest.mark.parametrize(
    "idle",
    [
        lambda time_s: 30 + 2 * np.sin(2 * np.pi * time_s),
        lambda time_s: 30 + 10.0 * (np.sin(2 * np.pi * time_s) > 0),
    ],
    ids=["damped", "flickering"],
)
def test_an_idle_line_has_no_pulse_to_trust(idle):
    wave = altered(pulse_wave([1], ARTERIAL), 0, 60, idle)
    assert not any(pulse.is_trusted for pulse in examine_pulses((wave,), -14, None))


def test_a_beat_series_measures_gaps_and_rates_up_to_the_alarm():
    series = BeatSeries("", np.array([-20, -9, -8, -7.5, -7, -5]), since_s=-10)
    assert series.longest_gap_s == 5
    assert series.fastest_bpm(3) == 120
    assert series.slowest_bpm(3) == pytest.approx(120 / 7)


def test_agreement_allows_for_the_delay_of_the_pulse():
    ecg_s = np.cumsum(np.random.default_rng(0).uniform(0.5, 1.2, 12)) - 13
    ecg = BeatSeries("", ecg_s, -14)
    assert ecg.agreement(BeatSeries("", ecg_s + 0.3, -14)) == 1
    assert ecg.agreement(BeatSeries("", ecg_s[::2] + 0.3, -14)) == pytest.approx(2 / 3)
    assert ecg.agreement(BeatSeries("", np.empty(0), -14)) == 0


def test_a_sine_is_pure_and_spikes_are_not():
    steps = np.arange(1250)
    purity = spectral_purity(np.array([np.sin(steps / 4), steps % 100 == 0], np.float32))
    assert purity[0].min() > 0.95
    assert purity[1].max() < 0.4
