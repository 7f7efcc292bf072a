"""`analyze` and `demo`."""

import json
import os
import pty
import re
import shlex
import subprocess
import sys

import pytest
import requests

from cds_service.cli.examples import bundle, patient
from inference.signal.device_reading import DeviceReading
from tests.support.deployment import eventually
from tests.support.messages import ecg, edf_bytes, recording
from tests.support.text_files import aecg_xml, plain_csv


@pytest.fixture
def shell(deploy, tmp_path):
    (tmp_path / "af.json").write_text(json.dumps(ecg("af", "1") | {"subject": None}))
    both = bundle(patient("1", "male", "1950"), ecg("sinus", "1"))
    (tmp_path / "sinus.json").write_text(json.dumps(both), encoding="utf-8-sig")
    (tmp_path / "slow.edf").write_bytes(edf_bytes(recording("slow")))
    (tmp_path / "broken.json").write_text("{")
    return deploy("embedded")


def test_json_has_a_line_for_each_file_and_a_bad_file_stops_no_other(shell):
    files = ["af.json", "missing.hea", "broken.json", "sinus.json", "slow.edf", "."]
    done = shell.run("analyze", *files, "--json")
    af, missing, broken, sinus, slow, folder = lines = list(
        map(json.loads, done.stdout.splitlines())
    )

    assert done.returncode == 1
    assert [line["file"] for line in lines] == files
    assert set(missing) == set(broken) == set(folder) == {"file", "error"}
    assert (af["rhythm"], sinus["rhythm"], slow["rhythm"]) == ("af", "normal", "other")
    assert af["af_probability"] > 0.5 > sinus["af_probability"]
    assert (af["episodes"], sinus["episodes"]) == ([{"start_s": 0, "end_s": 30}], [])
    assert af["twelve_lead"] is None
    assert len(sinus["beats"]) == pytest.approx(35, abs=2)
    beat = sinus["beats"][5]
    assert 0.08 < beat["time_s"] - beat["p_wave_s"] < 0.3
    assert beat["label"] == "normal"
    assert not shell.home.exists(), "analyze stores nothing"


def test_text_says_what_was_seen(shell):
    done = shell.run("analyze", "af.json", "slow.edf")
    assert (done.returncode, done.stderr) == (0, "")
    assert "af.json: Atrial fibrillation" in done.stdout
    assert re.search(r"slow.edf: Extreme bradycardia.*\n  Severity: critical", done.stdout)


def test_the_machine_s_reading_is_shown_beside_ours(shell, tmp_path):
    device = DeviceReading(heart_rate_bpm=140, statements=("Atrial fibrillation",))
    (tmp_path / "cart.xml").write_bytes(aecg_xml(recording("sinus"), device=device))

    text = shell.run("analyze", "cart.xml").stdout
    assert re.search(r"ECG machine +This analysis\n +Rate \(bpm\) +140 +70\n", text)
    assert "The ECG machine's reading: Atrial fibrillation" in text
    assert "reports atrial fibrillation or flutter, which this analysis did not find" in text
    printed = json.loads(shell.run("analyze", "cart.xml", "--json").stdout)["device"]
    assert (printed["heart_rate_bpm"], printed["qtc_ms"]) == (140, None)
    assert printed["statements"] == ["Atrial fibrillation"]


def test_a_plain_csv_takes_its_rate_and_unit_from_options(shell, tmp_path):
    (tmp_path / "bare.csv").write_bytes(plain_csv(recording("af"), stated=False))
    (tmp_path / "scan.pdf").write_bytes(b"%PDF-1.7")
    rate = str(recording("af").channels[0].sampling_rate_hz)

    done = shell.run("analyze", "bare.csv", "scan.pdf", "--rate", rate, "--unit", "mV", "--json")
    bare, scan = map(json.loads, done.stdout.splitlines())
    assert (bare["rhythm"], bare["notes"], bare["device"]) == ("af", [], None)
    assert "scan.pdf is a PDF document" in scan["error"]


def test_a_real_record_is_read_by_header_or_by_name(shell, data):
    record = data / "cinc2017" / "A00004"
    done = shell.run("analyze", f"{record}.hea", record, "--json")
    assert [json.loads(line)["rhythm"] for line in done.stdout.splitlines()] == ["af", "af"]


def test_age_and_sex_set_the_limits_of_st_elevation(shell, data):
    def severity(*options):
        record = data / "ptbxl/records100/04000/04330_lr.hea"
        return json.loads(shell.run("analyze", record, "--json", *options).stdout)["severity"]

    assert (severity(), severity("--age", "81", "--sex", "Female")) == ("abnormal", "urgent")
    assert severity("--age", "12") == "unreadable"


def test_the_beats_of_a_half_hour_make_one_line_of_json(shell, data):
    (line,) = shell.run("analyze", data / "mitdb" / "100.hea", "--json").stdout.splitlines()
    assert len(json.loads(line)["beats"]) == pytest.approx(2273, abs=2)


def test_long_work_shows_a_bar_on_a_terminal_and_leaves_the_output_clean(shell):
    at_once = "import cds_service.cli as c; c.common.SHOW_AFTER_S = 0; c.main()"
    screen, terminal = pty.openpty()
    done = subprocess.run(
        [sys.executable, "-c", at_once, "analyze", "--json", "af.json", "sinus.json"],
        cwd=shell.folder,
        env=os.environ | {"TERM": "xterm"},
        stdout=subprocess.PIPE,
        stderr=terminal,
    )
    shown = os.read(screen, 65536)
    os.close(screen)
    os.close(terminal)
    assert b"Analysing" in shown
    assert [json.loads(line)["rhythm"] for line in done.stdout.splitlines()] == ["af", "normal"]


def test_serving_imports_neither_training_nor_its_libraries(shell):
    serve = (
        "import sys; from cds_service import app, cli, settings;"
        "from cds_service.usecases import context, tasks;"
        "s = settings.load_settings(); context.prepare(s); app.create_app(s);"
        "context.AppContext(s).warm_up(); print(*sys.modules)"
    )
    loaded = subprocess.check_output(
        [sys.executable, "-c", serve], env=shell.environment, text=True
    )
    assert "onnxruntime" in loaded.split()
    unused = {"sklearn", "wfdb", "torch", "inference.training", "reportlab"}
    assert not unused & set(loaded.split())


def test_the_demo_shows_cards_and_a_request_that_works(deploy):
    shell = deploy("embedded", database_url="sqlite:///no/such/folder/db")
    demo = shell.spawn("demo")
    eventually(lambda: "?patient=" in shell.log.read_text() or demo.poll() is not None)
    shown = shell.log.read_text()

    assert "simulated" in shown
    assert re.findall(r"RiskAssessment/\S+: (\w+)", shown) == [
        "af",
        "af",
        "normal",
        "unreadable",
        "normal",
        "false",
    ]
    assert re.findall(r"─ (\w+) ─", shown) == ["warning", "info", "info", "info", "warning"]
    assert "Remove the order for sotalol" in shown
    _, _, header, url = shlex.split(shown[shown.index("curl") :].replace("\\\n", ""))
    assert shell.session.get(url, headers=dict([header.split(": ")])).json()["total"] == 1

    page = shell.session.get(re.search(r"http\S+token=\S+", shown)[0]).text
    assert all(each in page for each in ('class="paper"', "Example, AF"))
    demo.terminate()
    assert demo.wait(60) == 0
    with pytest.raises(requests.ConnectionError):
        shell.session.get(url)
