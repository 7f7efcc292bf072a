"""HL7 v2 as gateways write it."""

import asyncio
from datetime import UTC, date, datetime, timedelta

import hl7
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cds_service.domain import now
from cds_service.domain.patients import Patient
from cds_service.hl7v2 import framed
from cds_service.monitors import beds
from cds_service.monitors.acknowledgements import acknowledgements
from cds_service.monitors.alignment import align
from cds_service.monitors.beds import BedRegistry, Encounter
from cds_service.monitors.indications import read_indications
from cds_service.monitors.listener import read_frame
from cds_service.monitors.messages import MessageError, header_of, parse
from cds_service.monitors.waveforms import read_waveforms

AT, NOON = "20260301130000+0100", datetime(2026, 3, 1, 12, tzinfo=UTC)
ALARM = f"OBR|1||5^u|196616^MDC_EVT_ALARM^MDC|||{AT}"
ASYSTOLE = "OBX|1|ST|199684^MDC_EVT_ECG_ASYSTOLE^MDC|1.1.1.1|Asystole"
WINDOW = "OBR|2|||69121^MDC_OBS_WAVE_CTS^MDC|||20260301125959+0100|20260301130000+0100"
RATE = "OBX|2|NM|68320^MDC_ATTR_SAMPLE_RATE^MDC|1.1.1.1.1|250"


def text(*segments, event="R40", pid="7"):
    header = f"MSH|^~\\&|gateway||||{AT}||ORU^{event}^ORU_{event}|42|P|2.6"
    return "\r".join([header, f"PID|||{pid}", "PV1||I|ICU^^4", *segments])


def message(*segments, **options):
    return parse(text(*segments, **options).encode())


def wave(code="131330^MDC_ECG_ELEC_POTL_II^MDC", count=250, path="1.1.1.1"):
    return f"OBX|1|NA|{code}|{path}|{'^'.join(map(str, range(count)))}"


def alarms(*rows):
    return read_indications(message(ALARM, *rows), "bed")


def aligned(*segments):
    sent = message(*segments)
    return align(sent, read_indications(sent, "bed")[0], None, Encounter(), now())


@pytest.mark.parametrize(
    ("code", "value", "expected"),
    [
        ("199684^MDC_EVT_ECG_ASYSTOLE^MDC", "", "asystole"),
        ("199694^MDC_EVT_ECG_BRADY_EXTREME^MDC", "", "bradycardia"),
        ("199730^Tachycardia^MDC", "", "tachycardia"),
        ("199692^MDC_EVT_ECG_SINUS_BRADY", "", "plain-bradycardia"),
        ("199834^MDC_EVT_ECG_V_TACHY_NON_SUST", "", "non-sustained-vt"),
        ("258052^MDC_EVT_ECG_V_FIB_TACHY", "", "vf-vt"),
        ("196616^MDC_EVT_ALARM^MDC", "199832^MDC_EVT_ECG_V_TACHY^MDC", "vt"),
        ("196616^MDC_EVT_ALARM^MDC", "0^MDCX_ECG_VFIB^MDC", "vf"),
        ("0^MDCX_EVT_ECG_TACHY_EXTREME^MDC", "", "tachycardia"),
        ("12345^MDC_EVT_ECG_ASYSTOLE^MDC", "", "asystole"),
        ("199684^MDC_EVT_ECG_V_FIB^MDC", "", "unknown"),
        ("199684^MDC_EVT_LEADS_OFF^MDC", "", "unknown"),
        ("199684^MDC_EVT_APNEA^MDC", "", "unknown"),
        ("199832^MDCX_ECG_PAUSE^MDC", "", "unknown"),
        ("199832^MDC_EVT_ECG_V_TACHY_SUST^MDC", "", "vt"),
        ("199684^Asystolie^MDC", "", "asystole"),
        ("196882^MDC_EVT_LEADS_OFF^MDC", "Asystole", None),
        ("196616^MDC_EVT_ALARM^MDC", "Asystole alarm is off", None),
        ("199736^MDC_EVT_ECG_ATR_FIB^MDC", "", None),
        ("196614^MDC_EVT_ACTIVE^MDC", "continue", None),
    ],
)
def test_an_event_is_known_by_number_or_name(code, value, expected):
    found = alarms("OBX|1||69837^MDC_DEV_X_MDS|1.0.0.0|||||||X", f"OBX|2|ST|{code}|1.1.1.1|{value}")
    assert [each.name for each in found] == ([expected] if expected else [])
    assert all(bool(each.origin.doubt) == (expected == "unknown") for each in found)


@pytest.mark.parametrize(
    "row",
    [
        "68481^MDC_ATTR_EVENT_PHASE^MDC|1.1.1.3",
        "68165|",
        "68482^MDC_ATTR_EVENT_PHASE^MDC|",
        "0^MDCX_X|1.1.1.3",
    ],
)
def test_only_an_alarm_that_starts_or_goes_on_is_judged(row):
    def phases(phase, *others):
        return [each.origin.phase for each in alarms(ASYSTOLE, f"OBX|2|ST|{row}|{phase}", *others)]

    assert phases("Escalate") == ["escalate"]
    assert phases("end") == phases("acknowledged") == []
    assert phases("continue", "OBX|3|ST|68166||latched") == []


def test_two_events_under_one_obr_are_in_doubt():
    (alarm,) = alarms(ASYSTOLE, "OBX|2|ST|199806^MDC_EVT_ECG_V_FIB^MDC|1.1.2.1|VF")
    assert "disagree" in alarm.origin.doubt


@pytest.mark.parametrize(
    ("old", "new", "is_same"),
    [
        ("Doe", "Roe", False),
        ("Jo", "Al", False),
        ("1950", "1960", False),
        ("stay-1", "stay-2", False),
        ("monitor-1", "monitor-2", False),
        ("Doe^Jo", "", True),
        ("monitor-1", "", True),
    ],
)
def test_patients_without_an_identifier_are_told_apart_by_what_else_is_known(old, new, is_same):
    written = text(ALARM, f"{ASYSTOLE}{'|' * 13}monitor-1", pid="||Doe^Jo||19500301")
    written = written.replace("ICU^^4", f"ICU^^{'|' * 16}stay-1")
    registry = BedRegistry()
    registry.note_message("ICU", None)
    first, second = (
        registry.encounter_for("ICU", None, None, beds.read_traits(parse(each.encode())))
        for each in (written, written.replace(old, new))
    )
    assert (first is second, first.has_ended) == (is_same, not is_same)


def test_a_follow_up_is_judged_at_its_own_time_and_names_the_first():
    began = f"{ASYSTOLE}||||||F|||20260301125930+0100"
    (start,) = alarms(began)
    follows = ALARM.replace("5^u", "6^u") + "|" * 22 + "^5&u"
    (later,) = read_indications(message(follows, began, "OBX|2|ST|68481||continue"), "bed")
    assert (start.time, later.time) == (NOON - timedelta(seconds=30), NOON)
    assert start.origin.alarm_id == later.origin.alarm_id == "5^u"


@pytest.mark.parametrize(
    "written", ["20260301130000.250+0100", "20260301130000250+0100", "20260301130000.25"]
)
def test_times_are_read_as_they_are_written(written):
    (alarm,) = alarms(f"{ASYSTOLE}||||||F|||{written}")
    assert alarm.time == NOON + timedelta(seconds=0.25)


@pytest.mark.parametrize(
    ("pid", "value", "system"),
    [
        ("8888^^^^AN", "8888", "urn:ecg-cds:no-authority"),
        ("1^^^H^AN~2^^^St Mary^MR", "2", "St%20Mary"),
        ("3^^^H&1.2.3&ISO", "3", "urn:oid:1.2.3"),
        ("4\\T\\5^^^&https://h.example/mrn&URI", "4&5", "https://h.example/mrn"),
    ],
)
def test_an_identifier_keeps_its_authority(pid, value, system):
    assert beds.read_patient("s", message(pid=pid)) == Patient("s", value, system)


def test_what_a_pid_leaves_out_is_unknown():
    for pid in "", '""', "^^^H^MR":
        assert beds.read_patient("s", message(pid=pid)) is None
    assert beds.read_context(message(pid="7||||2020")).birth_date == date(2020, 1, 1)
    assert beds.read_context(message(pid="7||||00000000")).birth_date is None


@pytest.mark.parametrize(
    "attributes",
    [
        [
            RATE,
            "OBX|3|NM|67945^MDC_ATTR_SA_MSMT_RES^MDC|1.1.1.1.2|0.005|266418^MDC_DIM_MILLI_VOLT",
            "OBX|4|NM|197376^MDC_EVT_DATA_INVALID^MDC|1.1.1.1.3|7",
            "OBX|5|NR|68323^MDC_ATTR_DATA_RANGE^MDC|1.1.1.1.4|0^248",
        ],
        [
            "OBX|2|NM|0^MDC_ATTR_SAMP_RATE^MDC||250",
            "OBX|3|NM|2327^MDC_ATTR_NU_MSMT_RES^MDC||0.005|266418",
            "OBX|4|NM|262196^MDC_EVT_INOP^MDC||249",
            "OBX|5|NM|196660||7",
        ],
        ["OBX|3|NM|68320^MDC_ATTR_SA_MSMT_RES||0.005|mV", "OBX|4|NM|197378||7~249"],
    ],
)
@pytest.mark.parametrize("layout", [{}, {"\r": "\r\n"}, {"\r": "\n", "|": "#", "^": "$"}])
def test_every_dialect_gives_the_same_segment(attributes, layout):
    breathing = wave("151780^MDC_IMPED_TTHOR^MDC", 3, "1.1.1.2") + "^x"
    written = text(WINDOW, wave(), *attributes, breathing, RATE.replace("1.1|250", "2.1|3"))
    (segment,) = read_waveforms(parse(written.translate(str.maketrans(layout)).encode()))
    assert (segment.name, segment.rate_hz, segment.factor, segment.unit) == ("II", 250, 0.005, "mV")
    assert (segment.end_s, segment.doubt) == (NOON.timestamp(), None)
    assert np.flatnonzero(segment.counts != np.arange(250)).tolist() == [7, 249]


@pytest.mark.parametrize(
    ("code", "name"),
    [
        ("131395^MDC_ECG_ELEC_POTL_V^MDC", "ECG"),
        ("0^MDCX_ECG_ELEC_POTL_AVR^MDC", "aVR"),
        ("131328^ECG V1", "V1"),
        ("0^MDC_PULS_OXIM_PLETH", "pleth"),
        ("150016^MDC_PRESS_BLD", "arterial pressure"),
        ("ABP", "arterial pressure"),
        ("150044^MDC_PRESS_BLD_ART_PULM", None),
        ("0^MDC_ECG_PACE_MARKS", None),
        ("0^RESP", None),
    ],
)
def test_a_channel_is_known_by_number_or_name(code, name):
    names = [segment.name for segment in read_waveforms(message(WINDOW, wave(code), RATE))]
    assert names == ([name] if name else [])


def test_samples_that_are_left_out_or_do_not_fill_their_window_are_not_trusted():
    (segment,) = read_waveforms(message(WINDOW, "OBX|1|NA|131330|1|^1^^3^", RATE))
    np.testing.assert_equal(segment.counts, [np.nan, 1, np.nan, 3])
    assert read_waveforms(message(WINDOW, wave(count=500), RATE))[0].doubt


@pytest.mark.parametrize("request_segments", [["OBR|2|||69122"], [f"OBR|2|||69122|||{AT}"], []])
def test_attached_waveforms_without_a_time_end_at_the_alarm(request_segments):
    found = aligned(ALARM, ASYSTOLE, *request_segments, wave(count=5000), RATE)
    assert (found.windows[0].doubt, found.alarm.origin.doubt) == (None, None)
    assert found.windows[0].channels[0].counts.tolist() == list(range(5000))
    assert "no time of their own" in found.notes[0]


def test_nothing_after_the_alarm_is_read():
    around = "OBR|2|||69122|||20260301125945+0100|20260301130005+0100"
    found = aligned(ALARM, ASYSTOLE, around, wave(count=5000), RATE)
    assert found.windows[0].channels[0].counts.tolist() == list(range(15 * 250))
    assert "clocks differ" in found.alarm.origin.doubt  # It ends after the message was sent.


@pytest.mark.parametrize(
    ("segments", "cause"),
    [
        ([ALARM], "no OBX that names its event"),
        ([ALARM.replace(AT, "yesterday"), ASYSTOLE], "OBR-7 is not a time"),
        ([ALARM, ASYSTOLE, "OBR|2", wave()], "needs a sample rate"),
        ([ALARM, ASYSTOLE, WINDOW, wave(), RATE + "000"], "needs a sample rate"),
        ([ALARM, ASYSTOLE, WINDOW, wave() + "^inf"], "must be under"),
        ([ALARM, ASYSTOLE, WINDOW, wave(), "OBX|3|NM|67945||0"], "resolution of II"),
        ([ALARM, ASYSTOLE, "PID|||8"], "two PID"),
        ([ALARM, ASYSTOLE, "^12^13"], "Segment 6 has no name"),
        ([ALARM, *["NTE|"] * 10_000], "over 10,000 segments"),
        ([ALARM, "NTE|" + "^" * 200_000], "over 200,000 fields"),
        ([ALARM, ASYSTOLE] * 9, "over 8 alarms"),
    ],
)
def test_a_fault_is_named(segments, cause):
    with pytest.raises(MessageError, match=cause):
        aligned(*segments)


WHOLE = text(ALARM, ASYSTOLE, WINDOW, wave(count=20), RATE, pid="7^^^H||||1950|F").encode()
DAMAGE = st.sampled_from([b"", b"\\.sp99999999999\\", b"\xff", b"\0", b"9" * 30, b"nan", b"-"])


@given(
    st.lists(
        st.tuples(st.integers(0, len(WHOLE)), DAMAGE | st.text("|^~&\\\r").map(str.encode)),
        min_size=1,
        max_size=3,
    )
)
def test_any_damage_gets_an_acknowledgement_that_can_be_read(damages):
    frame, fault = WHOLE, None
    for at, damage in damages:
        frame = frame[:at] + damage + frame[at + 1 :]
    try:
        sent = parse(frame)
        beds.read_patient("s", sent), beds.read_context(sent)
        for each in read_indications(sent, beds.read_bed(sent)):
            align(sent, each, None, Encounter(), now())
    except MessageError as error:
        fault = error
    (written,) = acknowledgements(header_of(frame), fault)
    answer = hl7.parse(written.decode("latin-1"))
    assert answer["MSA.1"] == ("AE" if fault else "AA")
    assert not fault or answer["MSA.3"] == str(fault)


@given(st.lists(st.text("MSH|\r\n", max_size=40).map(str.encode), max_size=5), st.integers(1, 30))
def test_frames_come_out_whole_however_they_are_cut(contents, size):
    stream = b"\n".join(map(framed, contents)) + b"\x0bnever ends"

    async def read():
        reader = asyncio.StreamReader(limit=8)

        async def feed():
            for start in range(0, len(stream), size):
                reader.feed_data(stream[start : start + size])
                await asyncio.sleep(0)
            reader.feed_eof()

        feeding, frames = asyncio.create_task(feed()), []
        while frame := await read_frame(reader):
            frames.append((frame.content, frame.fault))
        await feeding
        return frames

    assert asyncio.run(read()) == [(content, None) for content in contents]
