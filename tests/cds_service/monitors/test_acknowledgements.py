"""Acknowledgement modes (MSH-15 and MSH-16) and character sets (MSH-18)."""

import hl7
import pytest
from hl7apy.parser import parse_message
from hypothesis import given
from hypothesis import strategies as st

from cds_service.monitors.acknowledgements import acknowledgements
from cds_service.monitors.messages import (
    AckCode,
    MessageError,
    UnsupportedMessageError,
    header_of,
    parse,
)

OUTCOMES = (
    None,
    MessageError("PID-7 is not a date"),
    MessageError("Send it again", AckCode.REJECTED),
    UnsupportedMessageError("MSH-9 must be ORU"),
)


def message(modes="|", charset="", name="Doe", number="7", kind="ORU^R40^ORU_R40"):
    header = f"MSH|^~\\&|GW|{name}|||20260301130000||{kind}|42|P|2.6|||{modes}||{charset}"
    return f"{header}\rPID|||{number}||{name}\r"


@pytest.mark.parametrize(
    ("modes", "expected"),
    [
        ("|", ["AA", "AE", "AR", "AR"]),
        ('""|""', ["AA", "AE", "AR", "AR"]),
        ("USA|", ["AA", "AE", "AR", "AR"]),
        ("AL|NE", ["CA", "CE", "CE", "CR"]),
        ("al|", ["CA", "CE", "CE", "CR"]),
        ("|NE", ["CA", "CE", "CE", "CR"]),
        ("AL|ER", ["CA", "CE", "CE", "CR"]),
        ("AL|AL", ["CA AA", "CE", "CE", "CR"]),
        ("AL|SU", ["CA AA", "CE", "CE", "CR"]),
        ("ER|NE", ["", "CE", "CE", "CR"]),
        ("ER|AL", ["AA", "CE", "CE", "CR"]),
        ("SU|NE", ["CA", "", "", ""]),
        ("SU|ER", ["CA", "AE", "AR", "AR"]),
        ("NE|AL", ["AA", "AE", "AR", "AR"]),
        ("|AL", ["AA", "AE", "AR", "AR"]),
        ("NE|ER", ["", "AE", "AR", "AR"]),
        ("NE|SU", ["AA", "", "", ""]),
        ("NE|NE", ["", "", "", ""]),
    ],
)
def test_a_message_gets_the_acknowledgements_that_it_asks_for(modes, expected):
    header = header_of(message(modes).encode())
    answers = [map(hl7.parse, acknowledgements(header, fault)) for fault in OUTCOMES]
    assert [" ".join(ack["MSA.1"] for ack in acks) for acks in answers] == expected


@pytest.mark.parametrize("fault", OUTCOMES)
def test_an_acknowledgement_is_valid_and_is_not_acknowledged(fault):
    for written in acknowledgements(header_of(message("AL|AL", "8859/1").encode()), fault):
        ack = parse_message(written.decode())
        assert ack.validate()
        assert (ack.msa.msa_2.value, ack.msh.msh_15.value) == ("42", "NE")
        assert acknowledgements(header_of(written)) == []


@pytest.mark.parametrize(
    ("charset", "codec", "name"),
    [
        ("", "utf-8", "Müller"),
        ("", "latin-1", "Müller"),
        ("ASCII", "ascii", "Doe"),
        ("8859/1", "latin-1", "Ã©"),  # These bytes are valid UTF-8 too.
        ("8859/2", "iso8859-2", "Łęcka"),
        ("8859/5", "iso8859-5", "Жукова"),
        ("ISO-8859-15", "iso8859-15", "Œuvray"),
        ("windows-1252", "cp1252", "Šimek"),
        ("UNICODE UTF-8", "utf-8-sig", "Nguyễn\N{REPLACEMENT CHARACTER}"),
        ("KS X 1001", "euc_kr", "김"),
        ("GB 18030-2000", "gb18030", "王"),
        ("~ISO IR87", "iso2022_jp", "山田"),
    ],
)
def test_text_is_read_and_answered_in_its_character_set(charset, codec, name):
    sent = parse(message("AL|NE", charset, name).encode(codec))
    assert (sent.patient.text(5), sent.warning) == (name, "")
    header = acknowledgements(sent.header)[0].decode(codec).split("\r")[0].split("|")
    assert (header[5], "".join(header[17:])) == (name, charset)


def test_a_delimiters_byte_within_a_character_is_no_delimiter():
    name = "許會"
    assert {*b"\\|"} <= set(name.encode("big5"))
    written = message(charset="BIG-5").replace("||Doe", f"||{name}||1950")
    patient = parse(written.encode("big5")).patient
    assert (patient.text(5), patient.text(7)) == (name, "1950")


@pytest.mark.parametrize("charset", ["UNICODE UTF-16", "CNS 11643-1992", "hex", "8859/1~8859/5"])
def test_an_unsupported_character_set_is_named_in_an_answer_that_can_be_read(charset):
    frame = message("AL|NE", charset, "Müller").encode()
    with pytest.raises(MessageError, match="MSH-18") as refusal:
        parse(frame)
    (answer,) = acknowledgements(header_of(frame), refusal.value)
    assert "\rMSA|CE|42|MSH-18" in answer.decode("ascii")


@pytest.mark.parametrize("charset", ["ASCII", "UNICODE UTF-8"])
def test_a_misspelt_name_costs_no_alarm_but_an_identifier_is_never_guessed(charset):
    def parsed(**fields):
        return parse(
            message(charset=charset, **fields).replace("GW|Müller", "GW|").encode("cp1252")
        )

    alarm = parsed(name="Müller")
    assert alarm.patient.text(5) == "M\N{REPLACEMENT CHARACTER}ller"
    assert alarm.warning == "PID-5 is not in the character set that MSH-18 names"
    with pytest.raises(MessageError, match="PID-3 is not in the character set"):
        parsed(name="Müller", number="Ü7")
    with pytest.raises(MessageError, match="PID-5 is not in the character set"):
        parsed(name="Müller", kind="ADT^A01")


@given(st.lists(st.sampled_from([*"ab|^~&", "\\F\\", "\\S\\", "\\T\\", "\\R\\", "\\E\\"])))
def test_fields_are_split_and_unescaped_as_the_hl7_library_does(pieces):
    written = f"{message()}ZZZ|{''.join(pieces)}"
    ours, theirs = parse(written.encode()).segments[-1], hl7.parse(written)
    assert all(theirs.extract_field("ZZZ", 1, *at) == text for at, text in ours.values.items())
    assert len("".join(ours.values.values())) == sum(piece not in "|^~&" for piece in pieces)


@pytest.mark.parametrize(
    ("charset", "written", "name"),
    [
        ("8859/1", r"M\XFC\ller", "Müller"),
        ("8859/2", r"\XA3\ukasz", "Łukasz"),
        ("", r"M\XFC\ller\T\O\X27\Neil", "Müller&O'Neil"),
        ("", r"M\XC3BC\ller", "Müller"),
        ("UNICODE UTF-8", r"M\Xc3\\Xbc\ller", "Müller"),
        ("", r"a\E\X41\E\b", r"a\X41\b"),
        ("", r"a\X0D\b", r"a\X0D\b"),
    ],
)
def test_a_letter_may_be_written_in_hexadecimal(charset, written, name):
    assert parse(message(charset=charset, name=written).encode()).patient.text(5) == name
