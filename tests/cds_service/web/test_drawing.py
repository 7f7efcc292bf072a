"""Drawing traces and charts, and reading a section of a stored file."""

import json
import re
from dataclasses import replace

import edfio
import numpy as np
import pytest
import sqlalchemy as sa
from hypothesis import given
from hypothesis import strategies as st

from cds_service.domain import now
from cds_service.domain.ecgs import Ecg
from cds_service.domain.patients import Patient
from cds_service.drawing import charts, paper
from cds_service.drawing.paper import Gain, Marks, Trace
from cds_service.settings import Settings
from cds_service.store import blobs
from cds_service.store.ecgs import StoredEcg
from cds_service.usecases import waveforms
from cds_service.usecases.callers import RequestContext
from cds_service.usecases.context import AppContext
from cds_service.usecases.waveforms import open_folder
from cds_service.web.tracing import open_window, reader_of
from inference.holter import Event
from inference.interpretation import Beat, Interpretation, Rhythm, Span
from inference.models import ModelSet, shipped
from inference.signal.files import find_recording, recording_files
from inference.signal.recording import PLETH, Channel, Recording
from tests.support.messages import ecg, edf_bytes


def strokes_mm(channel):
    return [each - (paper.GUTTER_MM, 0) for each in Trace.of(channel, Gain.of(channel)).strokes(0)]


@given(st.lists(st.floats(width=32), max_size=40), st.booleans(), st.sampled_from(["II", PLETH]))
def test_any_samples_make_a_sheet_of_bounded_height(samples, calibrated, name):
    channel = Channel(name, np.array(samples, np.float32), 50, calibrated)
    (sheet,) = paper.until_alarm(Recording.of([channel]))
    assert int(re.search(r'height="(\d+)mm"', sheet)[1]) <= 110
    assert not re.search("nan|inf", sheet)


def test_a_gap_breaks_the_line():
    samples = np.r_[np.zeros(100), np.full(100, np.nan), np.zeros(100)].astype(np.float32)
    before, after = strokes_mm(Channel("II", samples, 100))
    assert (before[-1, 0], after[0, 0]) == (24.75, 50)


def test_a_fast_trace_is_thinned_but_keeps_a_pacing_spike():
    samples = np.zeros(160_000, np.float32)
    samples[80_003] = 2
    (stroke,) = strokes_mm(Channel("II", samples, 16_000))
    assert len(stroke) <= 10_000
    assert stroke[stroke[:, 1].argmin()] == pytest.approx((125, -20), abs=0.02)


def test_a_long_interval_is_plotted_only_if_it_is_a_pause():
    beats = [Beat(time_s, None) for time_s in (0, 1, 5, 6, 16)]
    assert [rr_s for _, rr_s in Marks(beats, pauses=[Span(1, 5)]).intervals()] == [1, 4, 1]


def test_a_timeline_stays_small_and_loses_no_pause():
    episodes = [Event("af", at_s, 30) for at_s in range(0, 2_000_000, 100)]
    events = [*episodes, Event("pause", 1e6, 3)]
    drawn = charts.timeline(events, charts.TimeAxis(Span(0, 2e6), str), Span(0, 30), str)
    assert len(drawn) < 30_000
    assert 'class="pause" x="50.00%"' in drawn


def stored_ecg(observation="", files=()):
    ecg = Ecg("ecg", effective=None, taken_at=now(), encounter=None, notes=())
    return StoredEcg(ecg, Patient("default", "p"), observation, dict(files))


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    made = AppContext(Settings(home=tmp_path_factory.mktemp("sections")))
    made.settings.scratch.mkdir()
    made.database.migrate()
    yield made
    made.database.close()


@pytest.mark.parametrize("kind", ["edf", "bdf", "16", "212", "16+5000", "8"])
def test_a_section_is_the_files_own_and_fetches_few_parts(service, tmp_path, monkeypatch, kind):
    monkeypatch.setattr(blobs, "PART_BYTES", 16384)
    random = np.random.default_rng(list(kind.encode()))
    if kind == "edf":
        leads = (Channel(name, random.normal(size=100_000), 100) for name in ("I", "II"))
        (tmp_path / "a.edf").write_bytes(edf_bytes(Recording(tuple(leads))))
    elif kind == "bdf":
        leads = [edfio.BdfSignal(random.normal(size=100_000), 100, label=name) for name in "IV"]
        edfio.Bdf(leads).write(tmp_path / "a.bdf")
    else:
        signals = (f"a.dat {kind} 200/mV 12 0 0 0 0 {name}\n" for name in ("I", "II"))
        (tmp_path / "a.hea").write_text("".join(("a 2 100 100000\n", *signals)), "utf-8-sig")
        (tmp_path / "a.dat").write_bytes(random.bytes(450_000))  # with bytes to spare at the end
    paths = recording_files(find_recording(tmp_path))
    stored = stored_ecg(files=blobs.put_files(service.database, paths, holder="test"))
    queries = []

    def count_query(_connection, _cursor, statement, *_):
        queries.append(statement)

    for start_s in 0, 333, 612, 970:
        queries.clear()
        sa.event.listen(service.database.engine, "before_cursor_execute", count_query)
        with waveforms.SectionReader(service.database, service.settings, stored) as reader:
            (read,) = reader([Span(start_s, start_s + 30)])
        sa.event.remove(service.database.engine, "before_cursor_execute", count_query)
        parts_fetched = sum("blobs.data" in query for query in queries)
        whole = open_folder(tmp_path).section(start_s, start_s + 30)
        for ours, theirs in zip(read.channels, whole.channels, strict=True):
            np.testing.assert_array_equal(ours.samples, theirs.samples)
        # Format 8 holds differences, so each sample needs all those before it.
        assert 0 < parts_fetched <= 6 or kind == "8"

    # One reader fetches what a later section needs, and nothing a second time.
    sa.event.listen(service.database.engine, "before_cursor_execute", count_query)
    with waveforms.SectionReader(service.database, service.settings, stored) as reader:
        for start_s in 333, 612, 333:
            queries.clear()
            (read,) = reader([Span(start_s, start_s + 30)])
            whole = open_folder(tmp_path).section(start_s, start_s + 30)
            np.testing.assert_array_equal(read.channels[0].samples, whole.channels[0].samples)
    sa.event.remove(service.database.engine, "before_cursor_execute", count_query)
    assert queries == []


@pytest.mark.parametrize("can_run", [True, False])
def test_beats_come_from_the_models_that_made_the_assessment(service, can_run):
    files = dict(shipped().files) if can_run else {"waves.json": b"{}"}
    digest = ModelSet(files).digest
    with service.database.writing() as db:
        blobs.put_model_set(db, digest, files)
        message = blobs.put(db, json.dumps(ecg("sinus", "p")).encode())
    stored = stored_ecg(observation=message)
    other_models = replace(service.registry.packaged, models=ModelSet({}))
    call = RequestContext(service, None, "default", "test", other_models)

    with reader_of(call, stored) as read:
        window = open_window(call, read, digest, Interpretation(Rhythm.NORMAL, 30), Span(0, 30))
    assert window.recording.duration_s == pytest.approx(30)
    assert len(window.marks.beats) == (35 if can_run else 0)
    assert can_run or "cannot run the models" in window.unmarked
