"""The verdict, and the clinical rules around it."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from inference.alarms.alarm import ALARMS, MILD_ALARMS, AlarmType, Limits, Stretch
from inference.alarms.evidence import align_ends, examine, history_until
from inference.alarms.triage import triage
from inference.models import ModelSet, shipped
from inference.signal.files import open_recording
from inference.signal.recording import ARTERIAL, Channel, Recording
from tests.support import bedside
from tests.support.bedside import altered, bed, every, lead, noise, pulse_wave, steady

EVENTS = {
    "asystole": bedside.asystole,
    "bradycardia": lambda: bed(np.append(every(70, end_s=45), every(32, 46))),
    "tachycardia": lambda: bed(np.append(every(90, end_s=45), every(165, 45.3))),
    "vt": bedside.ventricular_run,
    "vf": bedside.fibrillating,
}


def verdict(*arguments):
    return triage(*arguments).verdict


@pytest.mark.parametrize("kind", AlarmType)
def test_a_real_event_is_true_and_a_steady_rhythm_makes_it_false(kind):
    real, spurious = triage(EVENTS[kind](), kind), triage(steady(), kind)
    assert (real.verdict, spurious.verdict) == ("true", "false")
    assert spurious.true_probability < 0.3 < real.true_probability
    assert "rate of 78" in spurious.reasons[0]
    assert "2015 challenge's definition" in spurious.reasons[-1]


@pytest.mark.parametrize(
    ("kind", "earliest_s", "latest_s", "length_s"),
    [
        ("asystole", -6.5, 0, 6.5),
        ("bradycardia", -15.3, 0, 7.5),
        ("tachycardia", -15.3, 0, 5.8),
        ("vt", -5, -2.5, 2.5),
        ("vf", -8, 0, 8),
    ],
)
def test_a_reason_points_to_the_event(kind, earliest_s, latest_s, length_s):
    event, definition = triage(EVENTS[kind](), kind).stretches
    assert earliest_s - 1 <= event.start_s < event.end_s <= latest_s + 1
    assert event.end_s - event.start_s >= length_s - 1
    assert (event.channel, definition) == ("ECG", None)


def test_a_reason_points_to_a_loss_of_signal():
    result = triage(Recording.of([altered(lead(every(78)), 53, 55, np.nan)]), "vt")
    (text, stretch), _ = result.located_reasons
    assert text.startswith("The ECG has no signal for 2.0 s")
    assert (stretch.start_s, stretch.end_s) == pytest.approx((-7, -5), abs=0.1)


@pytest.mark.parametrize("samples", [np.nan, noise], ids=["missing", "noise"])
def test_the_lead_at_fault_is_named(samples):
    good = lead(every(78))
    bad = replace(altered(good, 52, 57, samples), name="V1")
    assert triage(Recording((good, bad)), "vt").noisy_leads == ("V1",)
    assert triage(steady(), "vt").noisy_leads == ()


@pytest.mark.parametrize("event", EVENTS)
def test_no_alarm_is_false_in_any_dangerous_rhythm(event):
    history = EVENTS[event]()
    assert [kind for kind in AlarmType if verdict(history, kind) == "false"] == []


def test_a_pleth_refutes_asystole_when_the_lead_comes_off():
    result = triage(bedside.lead_off(), "asystole")
    assert result.verdict == "false"
    assert result.reasons[0].startswith("The pleth shows a rate of 78")
    assert result.stretches[0] == Stretch(-14, 0, "pleth")


@pytest.mark.parametrize("ecg", [[], [0.0], [noise]], ids=["absent", "flat", "noisy"])
def test_a_pulse_alone_never_refutes_vt(ecg):
    leads = [altered(lead(every(78)), 50, 60, samples) for samples in ecg]
    waves = pulse_wave(every(78)), pulse_wave(every(78), ARTERIAL)
    assert verdict(Recording.of([*leads, *waves]), "vt") == "uncertain"


@pytest.mark.parametrize("kind", AlarmType)
@pytest.mark.parametrize(
    "samples", [0.0, np.nan, np.inf, noise], ids=["flat", "nan", "inf", "noise"]
)
def test_dead_or_invalid_channels_are_uncertain(kind, samples):
    channels = (*steady().channels, *steady().pulses)
    result = triage(Recording.of(altered(each, 0, 60, samples) for each in channels), kind)
    assert result.verdict == "uncertain"
    assert "failed" not in result.reasons[0]
    assert result.stretches[0]


@pytest.mark.parametrize("kind", AlarmType)
def test_signal_that_stops_before_the_alarm_refutes_nothing(kind):
    assert verdict(history_until(steady(), 61.0), kind) == "uncertain"


@pytest.mark.parametrize("samples", [np.nan, 2.5], ids=["missing", "saturated"])
@pytest.mark.parametrize("kind", ["vt", "tachycardia"])
def test_a_gap_that_could_hide_fast_beats_keeps_the_alarm(kind, samples):
    history = replace(steady(), channels=(altered(steady().channels[0], 56, 57, samples),))
    result = triage(history, kind)
    assert result.verdict != "false"
    assert "no signal for 1." in result.reasons[0]


def test_ten_seconds_of_history_are_enough_and_fewer_are_not():
    assert verdict(align_ends(steady(), 10), "asystole") == "false"
    brief = triage(align_ends(steady(), 9), "asystole")
    assert (brief.verdict, brief.true_probability) == ("uncertain", None)
    assert "10 s are needed" in brief.reasons[0]


def test_nothing_after_the_alarm_is_read():
    before = triage(history_until(bedside.asystole(), 50), "asystole")
    assert before == triage(history_until(bedside.asystole().section(0, 50)), "asystole")
    assert before.verdict == "false"


def test_channels_of_different_lengths_and_rates_line_up_at_the_alarm():
    wave = pulse_wave(every(78), rate_hz=60)
    brief = Recording(bedside.lead_off().channels, (replace(wave, samples=wave.samples[-1200:]),))
    assert verdict(align_ends(brief), "asystole") == "false"


@pytest.mark.parametrize("width", [1, 2])
@pytest.mark.parametrize("captured_until_s", [0, 52])
def test_pacing_spikes_are_not_beats(width, captured_until_s):
    paced = lead([], ventricular_s=every(70, 0.48, captured_until_s))
    for offset in range(width):
        paced.samples[(every(70) * bedside.RATE_HZ).astype(int) + offset] += 3
    assert verdict(Recording((paced,)), "asystole") != "false"


def test_p_waves_are_not_beats():
    blocked = lead(every(78, end_s=52), p_waves_s=every(78) - 0.16)
    assert verdict(Recording((blocked,)), "asystole") == "true"


@pytest.mark.parametrize(
    ("history", "kind", "limits"),
    [
        (lambda: steady(48), "bradycardia", Limits(rate_bpm=50)),
        (lambda: steady(120), "tachycardia", Limits(rate_bpm=110, beats=8)),
        (lambda: bed(np.delete(every(80), [-4, -5])), "asystole", Limits(seconds=2)),
    ],
)
def test_what_is_true_by_the_monitors_own_limits_is_true(history, kind, limits):
    result = triage(history(), kind, limits)
    assert result.verdict == "true"
    assert "the monitor's limit" in result.reasons[-1]


@pytest.mark.parametrize("beats", [2, 3, 4])
def test_a_short_run_is_kept_when_the_monitor_counts_it(beats):
    limits = Limits(rate_bpm=100, beats=beats)
    assert verdict(bedside.ventricular_run(beats), "vt", limits) != "false"
    assert verdict(steady(), "vt", limits) == "false"


@pytest.mark.parametrize("alarm", MILD_ALARMS)
def test_a_milder_alarm_is_judged_only_by_its_own_limit(alarm):
    assert verdict(steady(), alarm) == "uncertain"
    limits = Limits(rate_bpm=50 if "brady" in alarm else 120, beats=5)
    assert verdict(steady(), alarm, limits) == "false"


def test_a_combined_alarm_is_false_only_if_both_its_causes_are():
    histories = steady(), bedside.ventricular_run(), bedside.fibrillating()
    assert [verdict(history, "vf-vt") for history in histories] == ["false", "true", "true"]


def test_an_unknown_alarm_and_a_failing_analysis_are_uncertain():
    assert verdict(steady(), "lead-off") == "uncertain"
    broken = triage(steady(), "asystole", None, ModelSet({}))
    assert (broken.verdict, broken.reasons) == ("uncertain", ("The analysis failed",))


@given(
    seed=st.integers(0, 2**32),
    alarm=st.sampled_from(list(ALARMS)),
    duration_s=st.floats(0, 40),
    rate_hz=st.sampled_from([50, 125, 240, 500]),
    scale=st.sampled_from([1e-6, 1, 1e6]),
    limits=st.builds(Limits, st.floats(15, 300), st.integers(2, 200), st.floats(1, 60)),
)
def test_noise_is_never_false_and_never_a_crash(seed, alarm, duration_s, rate_hz, scale, limits):
    random = np.random.default_rng(seed)
    rows = scale * random.normal(size=(3, round(duration_s * rate_hz))).astype(np.float32)
    rows[2] = rows[2].cumsum()
    names = ("II", "pleth", ARTERIAL)
    channels = (Channel(name, row, rate_hz) for name, row in zip(names, rows, strict=True))
    result = triage(Recording.of(channels), alarm, limits)
    assert result.verdict != "false"
    assert result.reasons[0] != "The analysis failed"


def test_every_real_asystole_and_vf_is_kept_and_most_false_ones_go(data):
    """The classifiers have learnt from these records, so this guards the path, not the accuracy."""
    rows = [line.split(",") for line in (data / "challenge2015/ALARMS").read_text().split()]
    removed = {"0": [], "1": []}
    for name, _, label in rows:
        if kind := {"a": "asystole", "f": "vf"}.get(name[0]):
            source = open_recording(data / f"challenge2015/{name}.hea", with_pulses=True)
            removed[label].append(verdict(history_until(source), kind) == "false")
    assert removed["1"]
    assert not any(removed["1"])
    assert np.mean(removed["0"]) > 0.7


@pytest.mark.parametrize("slow_s", [0, 0.1, 0.25, 0.4, 0.5])
@pytest.mark.parametrize("name", ["v534s", "v571l"], ids=["20 s after its run", "a short burst"])
def test_a_true_vt_alarm_is_kept_with_a_clock_that_is_slightly_slow(data, name, slow_s):
    source = open_recording(data / f"challenge2015/{name}.hea", with_pulses=True)
    assert verdict(history_until(source, 60 - slow_s), "vt") != "false"


def test_a_pulse_that_follows_the_ecg_shows_the_beats_that_the_lead_lost():
    ecg = lead(np.delete(every(62), [-4, -5, -7, -8]))
    result = triage(Recording.of([ecg, pulse_wave(every(62))]), "bradycardia")
    assert result.verdict == "false"
    assert result.reasons[0].startswith("The pleth shows a rate of 62")


@pytest.mark.parametrize("tremor_from_s", [0.4, 45])
@pytest.mark.parametrize("tremor_bpm", [78, 102])
def test_a_tremor_in_the_pleth_does_not_refute_a_slow_ecg(tremor_from_s, tremor_bpm):
    beats_s = np.append(every(70, end_s=44), every(34, 45))
    wave = pulse_wave(np.append(beats_s[beats_s < tremor_from_s], every(tremor_bpm, tremor_from_s)))
    evidence = examine(Recording.of([lead(beats_s), wave]), shipped(), 6)
    assert evidence.pulses[0].is_trusted
    assert evidence.rate_series == [evidence.ecg.reliable]


@pytest.mark.parametrize("name", ["v666s", "v711l"])
def test_artefact_through_which_beats_and_pulses_carry_on_is_not_called_vt(data, name):
    history = history_until(open_recording(data / f"challenge2015/{name}.hea", with_pulses=True))
    assert verdict(history, "vt") != "true"
    assert verdict(replace(history, pulses=()), "vt") == "true"


def test_an_undisturbed_pulse_does_not_make_vt_artefact():
    history = replace(bedside.ventricular_run(), pulses=(pulse_wave(every(78)),))
    assert verdict(history, "vt") == "true"


@pytest.mark.parametrize(
    ("name", "lead_index"),
    [("v523l", 0), ("v597l", 0), ("v616s", 0), ("v629l", 1), ("b187l", 0), ("b832s", 1)],
)
def test_a_true_alarm_is_kept_when_only_its_less_telling_lead_is_sent(data, name, lead_index):
    history = history_until(open_recording(data / f"challenge2015/{name}.hea", with_pulses=True))
    one_lead = replace(history, channels=(history.channels[lead_index],))
    assert verdict(one_lead, {"v": "vt", "b": "bradycardia"}[name[0]]) != "false"
