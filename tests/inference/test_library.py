"""The public library: `from inference import analyze, read_recording, triage`."""

import json
import subprocess
import sys
import tomllib
from importlib.metadata import EntryPoint, EntryPoints
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
from click.testing import CliRunner

from cds_service.cli import main
from inference import RecordingError, analyze, inputs, read_recording, triage
from tests.support.messages import ecg, edf_bytes, recording

[AF] = recording("af").channels


@pytest.fixture(scope="module")
def result():
    return analyze(AF.samples.tolist(), sampling_rate_hz=AF.sampling_rate_hz)


def test_an_array_gives_an_interpretation(result):
    [statement] = result.statements
    assert (result.severity, statement.code, statement.scp) == ("urgent", "af", "AFIB")
    assert statement.probability == result.af_probability > 0.5
    assert repr(result) == (
        "<Interpretation of 30 s, urgent: Atrial fibrillation"
        f" ({result.heart_rate_bpm:.0f} bpm, {len(result.beats)} beats)>"
    )


def test_a_flat_line_is_unreadable_and_no_error():
    flat = analyze(np.zeros(3600), 360)
    assert (flat.severity, flat.heart_rate_bpm) == ("unreadable", None)
    assert "electrode" in repr(flat)


def test_named_columns_are_read_as_their_file_is(data):
    file = read_recording(str(data / "ptbxl/records100/00000/00008_lr"))
    leads = file.section(0, file.duration_s).channels
    samples = np.column_stack([lead.samples for lead in leads])
    found = analyze(samples, 100, leads=[lead.name.upper() for lead in leads])
    assert found.to_dict() == analyze(file).to_dict()
    assert (found.severity, found.statements[0].scp) == ("abnormal", "IMI")


@pytest.mark.parametrize("name", ["af.edf", "af.json"])
def test_to_dict_is_what_the_command_prints(tmp_path, monkeypatch, name):
    # The readers are taken from pyproject.toml, since an installed copy may be older.
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))
    group = inputs.READERS_GROUP
    readers = project["project"]["entry-points"][group].items()
    declared = EntryPoints(EntryPoint(*reader, group) for reader in readers)
    monkeypatch.setattr("importlib.metadata.entry_points", declared.select)

    (tmp_path / "af.edf").write_bytes(edf_bytes(recording("af")))
    (tmp_path / "af.json").write_text(json.dumps(ecg("af", "1")))
    path = tmp_path / name
    printed = json.loads(CliRunner().invoke(main, ["analyze", "--json", str(path)]).stdout)
    assert printed == {"file": str(path), **analyze(read_recording(path)).to_dict()}
    assert printed["statements"] == [
        {"code": "af", "scp": "AFIB", "text": "Atrial fibrillation", "severity": "urgent"}
    ]


def test_the_plot_shows_the_samples_and_the_statements(result, tmp_path):
    plt.switch_backend("agg")
    figure = result.plot(start_s=5, duration_s=4)
    figure.savefig(tmp_path / "ecg.png")
    plt.close(figure)
    first = round(5 * AF.sampling_rate_hz)
    assert figure.get_suptitle() == "Urgent: Atrial fibrillation"
    assert list(figure.axes[0].lines[0].get_ydata()[:9]) == list(AF.samples[first : first + 9])
    with pytest.raises(ValueError, match="start_s must be from 0 to 30"):
        result.plot(start_s=31)


def test_triage_takes_an_array_or_a_recording():
    [lead] = recording("sinus").channels
    by_array = triage(lead.samples, "asystole", sampling_rate_hz=lead.sampling_rate_hz)
    assert by_array.verdict == triage(recording("sinus"), "asystole").verdict == "false"
    assert triage(recording("sinus"), "asystole", at_s=99).verdict == "uncertain"


@pytest.mark.parametrize(
    ("arguments", "options", "error", "words"),
    [
        ([AF.samples], {}, TypeError, "sampling_rate_hz"),
        (["ecg.edf"], {}, TypeError, "read_recording"),
        ([recording("af"), 360], {}, TypeError, "its own sampling rate"),
        ([AF.samples, 10], {}, RecordingError, "from 50 to 16000 Hz"),
        ([AF.samples, float("nan")], {}, RecordingError, "must be positive"),
        ([[], 360], {}, RecordingError, "shape"),
        ([["a", "b"], 360], {}, RecordingError, "must be numbers"),
        ([np.zeros((12, 5000)), 500], {}, RecordingError, "Transpose"),
        ([np.zeros((5000, 2)), 500], {}, RecordingError, "Name the 2 columns"),
        ([np.zeros((5000, 2)), 500], {"leads": ["I"]}, RecordingError, "2 columns"),
        ([AF.samples, 360], {"leads": ["PLETH"]}, RecordingError, "no ECG lead"),
    ],
)
def test_bad_input_is_told_what_is_wrong(arguments, options, error, words):
    with pytest.raises(error, match=words):
        analyze(*arguments, **options)


def test_a_file_that_cannot_be_read_says_why(tmp_path):
    with pytest.raises(RecordingError, match=r"no file ecg\.txt"):
        read_recording(tmp_path / "ecg.txt")
    (tmp_path / "ecg.txt").write_text("1 2 3")
    with pytest.raises(RecordingError, match="formats that are read"):
        read_recording(tmp_path / "ecg.txt")


def test_importing_the_package_loads_nothing():
    check = "import inference, sys; assert 'numpy' not in sys.modules; inference.analyze"
    subprocess.run([sys.executable, "-c", check], check=True)
