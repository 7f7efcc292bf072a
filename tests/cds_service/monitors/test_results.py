"""ECG files in HL7 v2 results, sent to a real listener. The ECGs are simulated."""

import base64
import shutil
import subprocess
import uuid
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cds_service.domain import now
from cds_service.hl7v2 import exchange
from cds_service.monitors import messages
from cds_service.monitors.attachments import read_attachments
from cds_service.monitors.gateway_simulator import GatewaySimulator
from cds_service.monitors.results import is_ecg_result
from tests.support.deployment import eventually
from tests.support.feeds import add_pager, cart_file, patients_with
from tests.support.gateway import listening, msa, streamed
from tests.support.hl7_results import TAKEN, ed, obx, oru
from tests.support.messages import edf_bytes, finding, recording
from tests.support.stored import new_site

CLIENT = Path(__file__).parents[2] / "validators/send_hl7.cjs"
PDF = b"%PDF-1.7\n" + bytes(range(256)) * 9 + b"\n%%EOF\n"


@pytest.fixture(scope="module")
def site(running):
    """A listener for a site of its own, in New York."""
    site = new_site(service := running("embedded"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(service.settings, "time_zone", f"{site.name}=America/New_York")
        site.listener = listening(service, "--site", site.name, authority=None)
    yield site
    service.kill(site.listener.process)


def dicom(who, kind="sinus", **attributes):
    return cart_file(who, kind, **{"AcquisitionDateTime": TAKEN} | attributes)


def findings(site, who):
    eventually(lambda: not site.service.sql("SELECT 1 FROM jobs WHERE state = 'pending'"))
    found = site.search(f"urn:oid:1.2.3|{who}")
    return sorted(finding(each) for each in found if each["status"] != "entered-in-error")


def test_another_maker_s_client_delivers_an_ecg_beside_its_pdf(site, who):
    if not (shutil.which("node") and (CLIENT.parent / "node_modules/@medplum/hl7").exists()):
        pytest.skip("needs `make validators`")
    message = oru(who, ed(PDF, "application^pdf"), ed(dicom(who, "af")), obx("AF", "TX"))
    for _ in range(2):
        command = ["node", CLIENT, str(site.listener.port)]
        answer = subprocess.run(command, input=message.encode(), capture_output=True, check=True)
        assert msa(answer.stdout)[1] == "AA"

    assert findings(site, who) == ["af"]
    (observation,) = site.search(f"urn:oid:1.2.3|{who}", "Observation")
    assert observation["effectiveDateTime"] == "2024-07-05T09:30:12-04:00"


@given(
    size=st.integers(70, 5000),
    encoding=st.sampled_from(["Base64", "base64", "Hex"]),
    is_encoded_apart=st.booleans(),
    joint=st.sampled_from(
        ["^", "~", "~{head}", "\\X0D\\\\X0A\\", "\\.br\\", "\rADD|"]
        + ["\r" + obx(head).rstrip("|F") + "|" * (not head) for head in ("", "^^^^", "{head}")]
    ),
)
def test_files_are_joined_however_they_are_split(size, encoding, is_encoded_apart, joint):
    def encoded(content):
        return content.hex() if encoding == "Hex" else base64.b64encode(content).decode()

    def cut(whole):
        return [whole[at : at + size] for at in range(0, len(whole), size)]

    files, head = [PDF, b"<?xml " + bytes(range(200)) * 30], f"^AP^Octet-stream^{encoding}^"
    parts = (map(encoded, cut(f)) if is_encoded_apart else cut(encoded(f)) for f in files)
    rows = (obx(head + joint.format(head=head).join(each)) for each in parts)
    message = messages.parse(oru("1", *rows).encode())

    attachments = read_attachments(message.header, message.groups[0].rows)
    assert [attachment.content() for attachment in attachments] == files


def test_a_result_that_cannot_be_used_is_refused_with_its_cause(site, who):
    edf = edf_bytes(recording("sinus"))
    refused = {
        "a PDF document": oru(who, ed(PDF, "application^pdf")),
        "reference pointer": oru(who, obx("https://archive.example.org/1^^AP^XML", "RP")),
        "no ECG file": oru(who, obx("Sinus rhythm", "TX")),
        "not valid base64": oru(who, obx("^application^dicom^Base64^*?*")),
        "OBX-5: The attachment": oru(who, ed(dicom(who)[:2000])),
        "shorter than": oru(who, ed(edf[: len(edf) * 9 // 10])),
        "another patient's": oru(who, ed(dicom("someone-else"))),
        "birth date": oru(who, ed(dicom(who, PatientBirthDate="19600101"))),
        "PID-3": oru(who, ed(dicom(who))).replace("\rPID", "\rZPI"),
        "OBR-7": oru(who, ed(dicom(who)), taken="yesterday"),
        "nothing was withdrawn": oru(who, status="X", order="unknown"),
        "over 100 OBR": oru(who, *oru(who, status="X").split("\r")[2:] * 100, status="X"),
    }
    with site.listener.connect() as line:
        for cause, message in refused.items():
            answer = exchange(line, message.encode())
            assert msa(answer)[1] == "AE"
            assert cause in answer.decode().partition("\rERR|")[2]
    assert who not in patients_with(site.service, site.name, "ecgs")
    assert not any(text in site.service.log.read_text() for text in (who, "Secret"))

    site.listener.accepts(oru(who, ed(dicom(f"9{who}"))))  # The file has PID-3's other number.


def test_later_versions_replace_a_result_and_a_deletion_withdraws_it(site, who):
    preliminary = oru(who, ed(dicom(who, statements=["Unconfirmed"]), status="P"), status="P")
    final, corrected = oru(who, ed(dicom(who))), oru(who, ed(dicom(who, "af")), status="C")
    site.listener.accepts(preliminary, final, preliminary)
    assert findings(site, who) == ["normal"]

    site.listener.accepts(corrected, final)
    for row in ed(PDF, "application^pdf", "D"), obx("A comment", "TX", "D"):
        assert site.listener.send(oru(who, row, status="C"))[0][1] == "AE"
    assert findings(site, who) == ["af"]

    site.listener.accepts(oru(who, obx('""', status="D"), status="C"), corrected)
    assert findings(site, who) == []


@pytest.mark.parametrize("deletion", ["cancelled", "wrong, with its file"])
def test_a_deletion_spares_the_patient_s_other_ecg(site, who, deletion):
    other = oru(who, ed(dicom(who, "af")), order="2")
    wrong = oru(who, ed(dicom(who), status="W"))
    deleted = oru(who, status="X", taken=TAKEN[:8]) if deletion == "cancelled" else wrong
    site.listener.accepts(oru(who, ed(dicom(who))), other, deleted)
    assert findings(site, who) == ["af"]


def test_numbers_are_rewritten_as_the_ehr_has_them(embedded, monkeypatch):
    site = new_site(embedded)
    monkeypatch.setitem(embedded.settings, "authority_names", "NORTH WING=1.2.3")
    monkeypatch.setitem(embedded.settings, "record_number_digits", f"{site.name}=5")
    listener = listening(embedded, "--site", site.name, authority="urn:oid:1.2.3")

    def answer(pid_3, content):
        message = oru("x", ed(content), order=uuid.uuid4().hex)
        return listener.send(message.replace("9x^^^WARD^PI~x^^^&1.2.3&ISO^MR", pid_3))[0][1]

    try:
        assert answer("41^^^NORTH WING^MR", dicom("000000041", "af")) == "AA"
        assert answer("42^^^SOUTH^MR", dicom("000000042")) == "AA"
        # A file with another number is refused, whether or not PID-3's name is known.
        for name in "NORTH WING", "SOUTH":
            assert answer(f"43^^^{name}^MR", dicom("44")) == "AE"
    finally:
        embedded.kill(listener.process)
    stored = embedded.sql("SELECT system, value FROM patients WHERE site = :site", site=site.name)
    assert sorted(map(tuple, stored)) == [("SOUTH", "00042"), ("urn:oid:1.2.3", "00041")]


def test_a_fresh_result_pages_and_an_old_one_does_not(site, receiver):
    add_pager(site.service, site.name, receiver)
    fresh = oru("fresh", ed(cart_file("fresh", "slow", 6)), taken="")
    site.listener.accepts(oru("old", ed(dicom("old", "slow"))), fresh)
    assert findings(site, "old") == findings(site, "fresh")
    assert receiver.got(1)[0]["type"] == "ecg.critical"
    assert patients_with(site.service, site.name, "deliveries") == ["fresh"]


def test_a_monitor_s_messages_are_no_results_even_with_a_snapshot(samples):
    monitor = GatewaySimulator("icu^1^1", "1")
    waveforms, alarm = (
        streamed(monitor, recording("sinus"), now())[0],
        monitor.alarm("vf", now(), "1"),
    )
    published = [path.read_bytes() for path in samples.glob("pcd*.hl7")]
    sent = [f"{text}\r{extra}".encode() for text in (waveforms, alarm) for extra in ("", ed(PDF))]
    assert not any(map(is_ecg_result, [*published, *sent]))


def test_a_monitor_s_time_without_a_zone_is_in_the_site_s():
    frame = b"MSH|^~\\&|||||20240705093000||ORU^R01"
    message = messages.parse(frame, ZoneInfo("Asia/Tokyo"))
    assert message.time(message.header, 7).isoformat() == "2024-07-05T09:30:00+09:00"
