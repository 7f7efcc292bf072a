"""A unit's report says what suppression would gain, and its random sample what that would risk."""

import json
import re
import uuid
from datetime import UTC, date, datetime, timedelta

import pytest
from click.testing import CliRunner
from scipy.stats import kstest

from cds_service.audit import unit_report
from cds_service.cli import main
from cds_service.cli.examples import alarm
from cds_service.domain import derive_id, now
from cds_service.domain.patients import Patient
from cds_service.monitors.gateway_simulator import GatewaySimulator
from cds_service.settings import Settings
from cds_service.store import unit_alarms
from cds_service.usecases.unit_alarms import draw_of
from cds_service.usecases.verdicts import confirm_suppression
from tests.support import bedside
from tests.support.browser import Visitor
from tests.support.deployment import eventually
from tests.support.gateway import listening, streamed
from tests.support.messages import issue, suppresses, triage
from tests.support.monitor_alarms import ASYSTOLE, STEADY, attached, command, verdicts
from tests.support.stored import RELEASE_0_2_0, fill, new_site, open_database

LIMITS = "--alarm", "asystole", "--seconds", 4


def units(site, *words):
    return command(site.service, "units", *words, "--site", site.name)


def sound(site, signal, unit="icu", ago_s=0):
    """Send an asystole alarm of a new patient, and return its assessment."""
    at = (now() - timedelta(seconds=ago_s)).isoformat()
    return triage(site, alarm(signal, str(uuid.uuid4()), at, "asystole"), unit=unit)


def report(site, unit="icu", **days):
    answer = site.get("/audit/unit-report", params={"unit": unit, **days})
    assert answer.status_code == 200, answer.text
    return answer.json()


def test_what_would_be_held_back_is_what_the_switch_then_allows(service):
    site = new_site(service)
    for unit in "off", "on":
        sound(site, STEADY, unit)  # The unit has given no limits yet.
        units(site, "set", unit, *LIMITS, *["--suppress"] * (unit == "on"))
        cases = (STEADY, 0), (bedside.lead_off(), 0), (STEADY, 60), (ASYSTOLE, 0)
        allowed = [suppresses(sound(site, signal, unit, ago_s)) for signal, ago_s in cases]
    assert allowed == [True, True, False, False]

    off, on = report(site, "off"), report(site, "on")
    same = {"alarms": 5, "true": 1, "uncertain": 0, "false": 4, "would_be_held_back": 2}
    assert off["counts"] == same | {"could_be_suppressed": 0, "suppressed": 0}
    assert on["counts"] == same | {"could_be_suppressed": 2, "suppressed": 0}
    assert off["objections"] == {"no-limits": 1, "not-on-time": 1}
    assert (off["share_held_back"], off["noisy_leads"]) == (0.4, {"II": 1})
    assert [each["types"][0]["is_on"] for each in (off, on)] == [False, True]

    assert json.loads(units(site, "report", "off", "--json")) == off
    printed = units(site, "report", "off")
    assert "With suppression on, 2 (40%) would have been held back." in printed
    assert "1 false alarm cannot count towards that" in printed
    assert "not known yet" in printed
    assert issue(new_site(service).get("/audit/unit-report?unit=off"), 404)


def test_an_alarm_is_called_suppressed_only_once_a_receiver_confirms_it(service):
    site = new_site(service)
    units(site, "set", "icu", *LIMITS, "--suppress")
    held, console = sound(site, STEADY), Visitor(service, site.key)

    def counted():
        (of_site,) = site.get("/audit/report").json()["alarms"]
        both = of_site, report(site)["counts"]
        return {(each["could_be_suppressed"], each["suppressed"]) for each in both}

    assert counted() == {(1, 0)}
    board = console.open("/console/board").text
    assert (">could be suppressed<" in board, ">suppressed<" in board) == (True, False)
    assert "It could be suppressed" in console.open(f"/evidence/{held['id']}").text
    assert ",could_be_suppressed," in site.get("/audit/export/assessments.csv").text

    with open_database(service) as database:
        confirm_suppression(database, "key:manager", site.name, held["id"])
    assert counted() == {(1, 1)}
    seen = re.search('data-version="(.+?)"', board)[1]
    assert ">suppressed<" in console.open(f"/console/board?seen={seen}").text
    assert "It was suppressed" in console.open(f"/evidence/{held['id']}").text


def test_a_quiet_bed_counts_and_the_noisiest_comes_first(embedded):
    site = new_site(embedded)
    listener = listening(embedded, "--site", site.name)
    quiet, noisy = (GatewaySimulator(f"icu^^{name}", name) for name in ("a", "b"))
    for bed in quiet, noisy:
        listener.accepts(*streamed(bed, STEADY.section(0, 1), now()))
    for number in 1, 2:
        at = now()
        signal = attached(bedside.lead_off(), at)
        listener.accepts(noisy.alarm("asystole", at, str(number), "start", *signal))
        verdicts(site, "b", number)
    eventually(lambda: len(report(site)["beds"]) == 2)
    embedded.kill(listener.process)

    found = report(site)
    assert [(b["bed"], b["counts"]["false"], b["noisy_leads"]) for b in found["beds"]] == [
        ("icu^^b", 2, {"II": 2}),
        ("icu^^a", 0, {}),
    ]
    assert (found["alarms_per_bed_day"], found["bed_days_from_alarms"]) == (1.0, 0)


def test_a_withdrawn_alarm_counts_nowhere_else(embedded):
    site = new_site(embedded)
    wrong, _ = sound(site, STEADY), sound(site, ASYSTOLE)
    assert site.post(f"/fhir/{wrong['basis'][0]['reference']}/$retract").ok
    found = report(site)
    assert (found["withdrawn"], found["counts"]["alarms"], found["counts"]["false"]) == (1, 1, 0)


def test_a_request_that_makes_no_sense_is_refused_with_its_cause(embedded):
    site = new_site(embedded)
    sound(site, STEADY, "<i>icu")
    for query, cause in {
        "": "must name a hospital unit",
        "unit=icu&from=0001-01-01": "must be a day",
        "unit=icu&from=2026-03-02&to=2026-03-01": "must not be before",
    }.items():
        answer = site.get(f"/audit/unit-report?{query}")
        assert (answer.status_code, cause in answer.text) == (400, True)
    words = ["units", "report", "icu", "--site", site.name]
    assert "These have: <i>icu" in CliRunner().invoke(main, words, env=embedded.environment).output

    console = Visitor(embedded, site.key)
    assert "&lt;i&gt;icu" in (shown := console.open("/console/units").text)
    assert "<i>icu" not in shown
    assert "must be a day" in console.open("/console/units?to=soon").text
    assert "No alarm was judged" in console.open("/console/units?to=2001-01-01").text
    reader = embedded.add_key("--site", site.name, "--scope", "read")
    assert embedded.get("/audit/unit-report?unit=icu", key=reader).status_code == 403


@pytest.mark.parametrize("mode", ["embedded", "redis"], ids=["sqlite", "postgresql"])
def test_the_alarms_that_release_0_2_0_stored_are_reported(deploy, mode):
    service = deploy(mode)
    with open_database(service) as database:
        fill(database, RELEASE_0_2_0, "0011")
    ((ecg_id, stored),) = service.sql(
        "SELECT id, CAST(alarm AS TEXT) FROM ecgs WHERE CAST(alarm AS TEXT) LIKE '{%'"
    )
    in_unit = json.dumps(json.loads(stored) | {"unit": "icu"})
    service.sql("UPDATE ecgs SET alarm = :alarm WHERE id = :id", alarm=in_unit, id=ecg_id)
    words = "units", "report", "icu", "--from", "2020-01-01", "--json"
    for _ in range(2):
        counts = json.loads(command(service, *words))["counts"]
        assert (counts["alarms"], counts["false"]) == (1, 1)


# From messages to alarms

NOON = datetime(2026, 3, 2, 12, tzinfo=UTC)


def count_messages(database, *messages, zone="UTC"):
    """Report on 2 March, given each message's minutes from noon, phase and verdict."""
    patient = Patient("default", "p")
    with database.writing() as db:
        for number, (minutes, phase, verdict) in enumerate(messages):
            key, objection = derive_id(number), None if verdict == "false" else "not-false"
            about = key, key, "default", "icu", "bed", patient.id, "vt", "same-id"
            when = phase != "start", NOON + timedelta(minutes=minutes)
            draw = draw_of(key) if (phase, verdict) == ("start", "false") else None
            entry = unit_alarms.Entry(*about, *when, verdict, objection, False, [], draw)
            unit_alarms.add(db, entry)
    settings, day = Settings(time_zone=zone), date(2026, 3, 2)
    days = unit_report.Days(day, day, settings.time_zone_of("default"))
    return unit_report.report_on(database, settings, "default", "test", "icu", days)


def test_an_alarm_counts_once_and_is_held_back_only_as_a_whole(database, monkeypatch):
    monkeypatch.setattr(unit_alarms, "_MESSAGES_AT_ONCE", 3)
    found = count_messages(
        database,
        *[(0, "continue", "false"), (0, "continue", "false"), (0, "start", "false")],
        *[(10, "start", "false"), (11, "continue", "true")],
        *[(719, "start", "false"), (721, "continue", "uncertain")],  # It goes on past midnight.
        *[(-721, "start", "true"), (-719, "continue", "true")],  # It began the day before.
    )
    assert found.counts == unit_report.Counts(alarms=3, false=3, would_be_held_back=1)
    assert found.objections == {"follow-up": 2}


def test_a_day_is_the_sites_own(database):
    evening, next_night = (-800, "start", "true"), (400, "start", "false")
    found = count_messages(database, evening, next_night, zone="Asia/Tokyo")
    assert found.counts == unit_report.Counts(alarms=1, true=1)


# The random sample


def test_draws_are_uniform():
    assert kstest([draw_of(derive_id(number)) for number in range(5000)], "uniform").pvalue > 0.01


@pytest.mark.parametrize(("alarms", "least", "most"), [(7, 7, 7), (90, 50, 50), (900, 70, 110)])
def test_the_sample_is_a_tenth_but_no_fewer_than_fifty(database, alarms, least, most):
    found = count_messages(database, *[(number / 2, "start", "false") for number in range(alarms)])
    assert least <= found.sample.drawn <= most


@pytest.mark.parametrize("mode", ["embedded", "redis"], ids=["sqlite", "postgresql"])
def test_reviewers_judge_the_sample_in_its_order_and_never_the_same_alarm(deploy, mode, browser):
    service = deploy(mode, alarm_deadline_s=60).start()
    site = new_site(service)
    sound(site, ASYSTOLE)
    by_ecg = {
        each["basis"][0]["reference"].removeprefix("Observation/"): each["id"]
        for each in (sound(site, STEADY) for _ in range(4))
    }
    first, second, third, fourth = sorted(by_ecg, key=draw_of)
    # Someone's own choice of an alarm is no random sample.
    assert site.post(f"/audit/reviews/{by_ecg[fourth]}", {"truth": "true"}).ok

    browser.sign_in(service, site.key)
    browser.follow_text("Worklist")
    assert "icu 4 to review" in browser.one("#samples").text
    browser.follow_text("Review the sample")
    assert browser.current_url.endswith(first)
    assert browser.all(".paper")
    assert "probability" not in browser.one("main").text

    other = Visitor(service, service.add_key("--site", site.name))
    assert other.submit("/console/worklist/alarms?unit=icu", {}).url.endswith(second)
    stranger = Visitor(service, service.key)
    assert stranger.open(f"/console/worklist/alarms/{first}").status_code == 404

    browser.one("[value=true]").click()
    browser.follow_text("Record and go on")
    assert browser.current_url.endswith(third)
    browser.follow_text("Skip")
    assert browser.current_url.endswith(fourth)
    found = report(site)
    assert found["other_reviews"] == {"reviewed": 1, "proved_true": 1}

    browser.one("[value=false]").click()
    browser.follow_text("Record and go on")
    assert "end of the unit's sample" in browser.one("main").text
    assert "icu 2 to review" in browser.one("#samples").text

    browser.follow_text("Units")
    assert "sample of 4 false verdicts, 2 had a review and 1 proved" in browser.one("#risk").text
    assert "1 of 2, up to 9" in browser.one("main").text
    rate = report(site)["sample"]["miss_rate"]
    assert [round(rate[name], 3) for name in ("low", "value", "high")] == [0.013, 0.5, 0.987]
    browser.emulate(width=360)
    assert not browser.overflows()
    assert browser.complaints() == []
