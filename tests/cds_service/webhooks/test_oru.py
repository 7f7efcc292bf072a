"""The ORU^R01 of a report for any text and character set, and the reading of acknowledgements."""

import re
import unicodedata
from dataclasses import replace
from datetime import UTC, date, datetime
from zoneinfo import ZoneInfo

import hl7
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from cds_service.domain.assessments import Analysis, Assessment
from cds_service.domain.demographics import Demographics
from cds_service.domain.destinations import Hl7Receiver
from cds_service.domain.ecgs import Ecg
from cds_service.domain.names import PersonName
from cds_service.domain.patients import Chart, Patient
from cds_service.domain.reports import Report
from cds_service.monitors import beds, messages
from cds_service.webhooks.errors import DeliveryError
from cds_service.webhooks.mllp import check_acknowledgement
from cds_service.webhooks.oru import write_oru
from inference.interpretation import Interpretation, OverRead, Rhythm

AT = datetime(2026, 7, 1, 8, 30, tzinfo=UTC)
ECG = Ecg("5b1c0000-0000-4000-8000-000000000000", "2026-07-01T08:30:00+00:00", AT, None, ())
PATIENT = Patient("north", "4711", "urn:oid:1.2.3")


def written(text="Doe", patient=PATIENT, ecg=ECG, **settings):
    """Return the message of a signed report whose patient, reader and comment are this text."""
    signature = OverRead(text, AT, "", (), is_signed=True, comment=text)
    finding = Interpretation(Rhythm.AF, 10.0, heart_rate_bpm=88.4, over_read=signature)
    evidence = ecg.evidence_in(Chart())
    report = Report(
        Assessment("", Analysis("", ecg, "", finding), evidence, None), patient, Chart(), 2, AT
    )
    who = Demographics(patient, PersonName(text), patient, date(1950, 3, 4), "female")
    receiver = Hl7Receiver(patient_systems=(patient.system,), **settings)
    return write_oru(report, who, receiver, "1", ZoneInfo("Europe/Berlin"), b"%PDF-")


def shape(message):
    """Return each segment's delimiters."""
    return [re.sub(rb"[^|^~&]", b"", segment) for segment in message.split(b"\r")]


@given(st.text(min_size=1), st.sampled_from(["utf-8", "latin-1", "ascii"]))
@example("a|b^c~d&e\\.br\\f\rPID|\x1c\r\x0b", "utf-8")
@example("\uff5c\uff3e\uff06\uff3c", "ascii")  # Without their width, these are delimiters.
def test_no_text_changes_the_structure_of_a_message(text, charset):
    message = written(f"a{text}", charset=charset)
    assert shape(message) == shape(written())
    assert not re.search(r"[\x00-\x0c\x0e-\x1f\x7f-\x9f]", message.decode(charset))
    if charset == "utf-8" and text.isprintable():
        assert hl7.parse(message.decode())["PID.5"] == unicodedata.normalize("NFC", f"a{text}")


@pytest.mark.parametrize(
    ("charset", "declared", "text"),
    [
        ("utf-8", "UNICODE UTF-8", "Dvořák ≥ −1½°"),
        ("latin-1", "8859/1", "Dvorák >= -1½°"),
        ("ascii", "ASCII", "Dvorak >= -1? deg"),
    ],
)
def test_text_fits_the_declared_character_set(charset, declared, text):
    message = hl7.parse(written("Dvořák ≥ −1½°", charset=charset).decode(charset))
    assert (message["MSH.18"], message["PID.5"]) == (declared, text)


@pytest.mark.parametrize("system", ["urn:oid:1.2.3", "https://ehr.example/mrn?a=b", "ST%20MARY"])
def test_the_assigning_authority_is_read_back_as_the_same_system(system):
    patient = Patient("north", "47&11", system)
    assert beds.read_patient("north", messages.parse(written(patient=patient))) == patient


def test_the_authority_can_be_spelt_as_the_receiver_does():
    assert b"|4711^^^NORTH&1.2.3&ISO^MR|" in written(authority="NORTH^1.2.3^ISO")


def test_the_header_names_both_sides():
    sides = {"receiving_application": "EHR^1.2^ISO", "receiving_facility": "A|B"}
    message = written(sending_facility="north", **sides)
    assert message.startswith(b"MSH|^~\\&|ecg-cds|north|EHR^1.2^ISO|A\\F\\B|")


def test_times_are_local_and_no_more_precise_than_they_are_known():
    assert hl7.parse(written().decode())["OBR.7"] == "20260701103000+0200"
    assert hl7.parse(written(ecg=replace(ECG, effective="2026-07")).decode())["OBR.7"] == "202607"
    assert b"came without a date" in written(ecg=replace(ECG, effective=None))


def test_a_measurement_has_its_code_and_unit_and_a_missing_one_is_null():
    assert b"|NM|8867-4^Heart rate^LN||88|/min^^UCUM|||||F|" in written()
    assert b'|NM|8625-6^PR interval^LN||""||||||X|' in written()


@pytest.mark.parametrize(
    ("answer", "outcome"),
    [
        ("MSH|^~\\&|\rMSA|AA|7", None),
        ("MSH#^~\\&#\r\nMSA#CA#7#fine\r\n", None),
        ("MSH|^~\\&|\rMSA|AA|77", "pending AA for another message"),
        ("MSH|^~\\&|\rMSA|AA", "pending AA for another message"),
        ("MSH|^~\\&|\rMSA|AE|8", "pending AE for another message"),
        ("MSH|^~\\&|\rMSA|AE|7|Doe\rERR|||204^Doe^HL70357|E", "failed AE, HL7 error 204"),
        ("MSH|^~\\&|\rMSA|CR|7\rERR|||Doe", "failed CR"),
        ("MSH|^~\\&|\rMSA|AR|7", "pending AR"),
        ("MSH|^~\\&|\rMSA|CE|7", "pending CE"),
        ("MSH|^~\\&|\rMSA|Doe|7", "pending the answer is no acknowledgement"),
        ("MSH|^~\\&|\rPID|AA|7", "pending the answer is no acknowledgement"),
        ("\x06", "pending the answer is not HL7 v2"),
    ],
)
def test_only_an_acceptance_of_the_same_message_counts(answer, outcome):
    found = None
    try:
        check_acknowledgement(answer.encode(), "7")
    except DeliveryError as error:
        found = f"{error.state} {error}"
    assert found == outcome
