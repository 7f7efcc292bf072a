"""Long recordings: episodes, burden, pauses and unreadable time, read in chunks."""

import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from inference.interpretation import Rhythm
from inference.models import shipped
from inference.rhythm import episodes
from inference.rhythm.analysis import analyze
from inference.rhythm.episodes import find_episodes
from inference.rhythm.windows import window_edges_s
from inference.signal.files import open_recording
from inference.signal.recording import RecordingError
from inference.signal.simulate import PR_PEAKS_S, draw
from tests.support.long_recordings import RATE_HZ, joined


def bounds(spans):
    return [time_s for span in spans for time_s in (span.start_s, span.end_s)]


def test_episodes_are_timed_and_make_up_the_burden():
    parts = [("sinus", 475), ("af", 310), ("sinus", 400), ("af", 70), ("sinus", 245)]
    finding = analyze(joined(*parts)).finding
    assert finding.rhythm is Rhythm.AF
    assert bounds(finding.episodes) == pytest.approx([475, 785, 1185, 1255], abs=15)
    assert finding.af_burden == pytest.approx(380 / 1500, abs=0.02)
    assert finding.af_probability > 0.8


def test_a_few_seconds_of_af_are_no_episode():
    finding = analyze(joined(("sinus", 200), ("af", 12), ("sinus", 200))).finding
    assert (finding.episodes, finding.af_burden) == ((), 0)
    assert finding.af_likelihood_ratio < 1


def test_a_gap_is_unreadable_time_and_neither_a_pause_nor_the_end_of_an_episode():
    finding = analyze(joined(("af", 200), ("gap", 60), ("af", 200))).finding
    assert bounds(finding.episodes) == pytest.approx([0, 460], abs=3)
    assert finding.af_burden == pytest.approx(1, abs=0.02)
    assert 60 <= finding.unreadable_s <= 95
    assert not finding.pauses


def test_a_mostly_missing_recording_is_not_called_normal_but_its_af_is_reported():
    assert analyze(joined(("sinus", 90), ("gap", 900))).finding.rhythm is Rhythm.UNREADABLE
    assert analyze(joined(("af", 90), ("gap", 900))).finding.rhythm is Rhythm.AF


def test_no_beat_or_pause_is_lost_or_doubled_where_chunks_meet():
    beats_s = np.arange(0.8, 1500, 0.8)
    beats_s = beats_s[abs(beats_s - 600) > 2]
    analysis = analyze(
        draw(beats_s, p_waves_s=beats_s - PR_PEAKS_S, duration_s=1500, sampling_rate_hz=RATE_HZ)
    )
    np.testing.assert_allclose([beat.time_s for beat in analysis.beats], beats_s, atol=0.02)
    assert bounds(analysis.finding.pauses) == pytest.approx([597.6, 602.4], abs=0.02)
    assert analysis.finding.remarks[0].text == "Pause of 4.8 s at 0:09:57 from the start"


def test_a_long_recording_is_read_in_short_sections_with_progress():
    class Source:
        recording = joined(("sinus", 3600))
        duration_s = recording.duration_s

        def section(self, start_s, end_s):
            lengths_s.append(end_s - start_s)
            return self.recording.section(start_s, end_s)

    lengths_s, fractions = [], []
    assert analyze(Source(), progress=fractions.append).finding.rhythm is Rhythm.NORMAL
    assert max(lengths_s) < 700
    assert fractions == pytest.approx(np.arange(1, 7) / 6)


def test_a_source_is_read_in_the_callers_thread_and_its_error_leaves_no_thread_behind():
    class Source:
        recording = joined(("sinus", 3000))
        duration_s = recording.duration_s

        def section(self, start_s, end_s):
            readers.add(threading.current_thread())
            if start_s > 2000:
                raise RecordingError("The file is damaged.")
            return self.recording.section(start_s, end_s)

    readers, before = set(), set(threading.enumerate())
    with pytest.raises(RecordingError, match="damaged"):
        analyze(Source())
    assert readers == {threading.current_thread()}
    assert set(threading.enumerate()) <= before


@given(st.floats(8, 1e6))
def test_windows_cover_the_recording_and_stay_near_30_s(duration_s):
    edges_s = window_edges_s(duration_s)
    assert (edges_s[0], edges_s[-1]) == (0, round(duration_s))
    assert len(edges_s) == 2 or 24 <= np.diff(edges_s).min() <= np.diff(edges_s).max() <= 38


@given(st.lists(st.tuples(st.floats(-6, 6), st.booleans(), st.integers(1, 150)), min_size=1))
def test_episodes_are_long_ordered_and_inside_the_recording(stretches):
    log_odds, readable, lengths_s = map(np.array, zip(*stretches, strict=True))
    duration_s = lengths_s.sum()
    episodes = find_episodes(log_odds.repeat(lengths_s), readable.repeat(lengths_s), duration_s)
    assert all(episode.duration_s >= 30 for episode in episodes)
    assert [0, *bounds(episodes), duration_s] == sorted([0, *bounds(episodes), duration_s])


def test_interval_evidence_does_not_depend_on_the_blocks_it_is_computed_in(monkeypatch):
    rr_ms = np.random.default_rng(0).uniform(500, 1000, 700)
    whole = episodes.af_log_odds(rr_ms, shipped())
    monkeypatch.setattr(episodes, "_BATCH_BEATS", 100)
    np.testing.assert_allclose(episodes.af_log_odds(rr_ms, shipped()), whole, atol=1e-3)


@pytest.mark.parametrize(("record", "burden"), [("221", 0.97), ("119", 0), ("209", 0)])
def test_real_af_is_told_from_frequent_ectopy(data, record, burden):
    finding = analyze(open_recording(data / f"mitdb/{record}.hea")).finding
    assert finding.af_burden == pytest.approx(burden, abs=0.05)
