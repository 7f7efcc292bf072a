"""The ORU^R40 that carries a verdict."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from cds_service.domain import now
from cds_service.domain.destinations import AlarmManager
from cds_service.domain.names import PersonName
from cds_service.domain.patients import Patient
from cds_service.domain.verdicts import VerdictNotice
from cds_service.hl7v2 import escape
from cds_service.monitors.gateway_simulator import GatewaySimulator
from cds_service.monitors.indications import read_indications
from cds_service.monitors.messages import parse
from cds_service.webhooks.pcd04 import write_verdict
from inference.alarms.alarm import Verdict

AT = datetime(2026, 3, 1, 8, 30, tzinfo=UTC)
MANAGER = AlarmManager(sending_facility="north")
NOTICE = VerdictNotice(
    assessment_id="5b1c",
    patient=Patient("north", "4711"),
    alarm="asystole",
    unit="ICU",
    time=AT,
    origin=None,
    alarm_id="17",
    alarm_id_system="",
    verdict=Verdict.FALSE,
    true_probability=0.01,
    reasons=["The ECG shows a rate of 126"],
    suppress_until=None,
)


def written(notice, name=None, manager=MANAGER):
    return write_verdict(notice, notice.origin and notice.origin.quoted, name, manager)


def origin_of(message):
    (indication,) = read_indications(parse(message.encode()), "bed")
    return indication.origin


def rows_of(message):
    return {row.text(3): row for row in parse(message).groups[0].rows}


def test_the_standard_rows_do_not_depend_on_the_verdict(clock):
    origin = origin_of(GatewaySimulator("ICU^^4", "4711").alarm("asystole", AT, "17"))
    first, *others = (
        [
            line
            for line in written(replace(NOTICE, origin=origin, verdict=verdict)).split(b"\r")
            if not (line.startswith(b"NTE") or b"|ECG_CDS_" in line)
        ]
        for verdict in Verdict
    )
    assert others == [first, first]


@pytest.mark.parametrize(("left_s", "flag"), [(1, "Y"), (0, "N")])
def test_a_suppression_that_has_run_out_is_not_sent(clock, left_s, flag):
    rows = rows_of(written(replace(NOTICE, suppress_until=now() + timedelta(seconds=left_s))))
    assert rows["ECG_CDS_SUPPRESS"].text(5) == flag
    assert ("ECG_CDS_SUPPRESS_UNTIL" in rows) == (flag == "Y")


def test_fields_are_quoted_with_the_usual_delimiters():
    sent = GatewaySimulator("ICU^^4", "47@11^^^NORTH").alarm("asystole", AT, "1@7")
    origin = origin_of(sent.translate(str.maketrans("|^@", "#!|")))
    verdict = parse(written(replace(NOTICE, origin=origin)))
    assert verdict.patient.texts(3) == ["47|11", "NORTH"]
    assert verdict.groups[0].request.text(29, 2) == "1|7"


@given(
    text=st.text(st.sampled_from('a|^~\\&\r\n\x0b\x1c"') | st.characters(categories=[*"LNPS"])),
    charset=st.sampled_from(["utf-8", "latin-1", "ascii"]),
)
@example(text="\rOBX|9|ST|ECG_CDS_SUPPRESS||Y", charset="utf-8")
@example(text="\uff5c\uff3e\uff06\uff3c", charset="ascii")  # full-width delimiters
def test_no_text_changes_the_structure_of_a_verdict(text, charset):
    def shapes(text):
        plain = text.encode(charset, "ignore").decode(charset)
        by_http = replace(
            NOTICE, patient=Patient("north", plain), unit=plain, alarm_id=plain, reasons=[text]
        )
        sent = GatewaySimulator(escape(plain), escape(plain)).alarm("asystole", AT, plain)
        for notice in by_http, replace(by_http, origin=origin_of(sent)):
            name, manager = PersonName(text, (text,)), AlarmManager(charset=charset)
            message = written(notice, name, manager)
            assert not {0x0B, 0x1C} & {*message}
            yield [(each.name, sorted(each.values)) for each in parse(message).segments]

    assert [*shapes(f"a{text}a")] == [*shapes("a")]
