"""An assessment that is superseded or withdrawn never passes for current, and counts once."""

import csv
import io
import json
import re
import uuid
from datetime import timedelta
from urllib.parse import urlencode

import pytest
import sqlalchemy as sa
from alembic import command, config

from cds_service.cli.examples import alarm, bundle, condition, hook_call, observation, patient
from cds_service.domain.patients import Patient
from cds_service.store import assessment_search, assessments, audit, verification
from cds_service.store.database import MIGRATIONS
from cds_service.store.paging import Paging
from cds_service.store.tables import assessments as table
from cds_service.store.tables import cards
from inference.signal.simulate import simulate
from tests.support import bedside
from tests.support.browser import Visitor
from tests.support.hooks import HYPERTENSION
from tests.support.messages import MARCH, TRIAGE, ecg, extensions, finding, pair
from tests.support.stored import (
    audit_command,
    fill_as_first_release,
    new_site,
    open_database,
    resources,
)

MITRAL_STENOSIS = "79619009"
ADVICE = "CHA₂DS₂|(?i:cha2ds2)|vitamin K|anticoagula|stroke-item|worth.checking"


def read(site, assessment):
    return site.get(f"/fhir/RiskAssessment/{assessment['id']}").json()


def successor(site, assessment):
    found = extensions(read(site, assessment), "superseded-by")
    return found[0]["valueReference"]["reference"].partition("/")[2] if found else None


def listed(site, path="/console"):
    return re.findall('class="ink" href="/evidence/(.+?)"', site.get(path).text)


def shown_with(site, who, *codes):
    """Fire the hook with a whole list of conditions, and return its card's assessment."""
    conditions = bundle(*(condition(who, code) for code in codes))
    (card,) = site.cards(hook_call(who, conditions=conditions))
    return site.get(f"/fhir/{card['extension']['example.ecg-cds.assessment']}").json()


def test_the_older_assessment_says_so_links_to_the_newer_and_is_out_of_the_lists(service):
    site = new_site(service)
    site.assess(ecg("af", "a"))
    old, new = shown_with(site, "a", MITRAL_STENOSIS), shown_with(site, "a", HYPERTENSION)
    served = read(site, old)
    assert (served["status"], new["status"]) == ("amended", "final")
    assert (successor(site, old), successor(site, new)) == (new["id"], None)
    assert (served["prediction"], served["note"][1:]) == (old["prediction"], old["note"])
    assert served["extension"][:-1] == old["extension"]
    assert re.fullmatch(f"Superseded.*{re.escape(old['mitigation'])}", served["mitigation"])
    assert site.get(f"/audit/assessments/{old['id']}").json() == old

    assert [each["status"] for each in site.search("a")] == ["final", "amended", "amended"]
    for query in "", "&patient=a", "&finding=af&date=2026":
        assert resources(site, f"/fhir/RiskAssessment?superseded=false{query}") == [new]
    history = f"/console/patients/{Patient(site.name, 'a').id}"
    assert listed(site) == listed(site, history) == [new["id"]]
    assert "<h2>1 assessment</h2>" in site.get("/console").text

    page = site.get(f"/evidence/{old['id']}").text
    assert f'<a href="/evidence/{new["id"]}">' in page.partition('id="superseded"')[2]
    assert "vitamin K" in page
    assert not re.search(ADVICE, re.sub("(?s)<details.*?</details>", "", page))
    assert audit_command(service, "replay", old["id"]).exit_code == 0


def test_a_chart_that_changes_back_makes_the_older_assessment_current_again(service):
    site = new_site(service)
    site.assess(ecg("af", "a"))
    for _ in range(2):
        first, second = shown_with(site, "a"), shown_with(site, "a", HYPERTENSION)
        assert (successor(site, first), second["status"]) == (second["id"], "final")
    assert shown_with(site, "a") == shown_with(site, "a") == first
    assert (successor(site, second), listed(site)) == (first["id"], [first["id"]])
    assert len(resources(site, "/fhir/AuditEvent?subtype=reissue")) == 3
    third = shown_with(site, "a", MITRAL_STENOSIS)
    assert successor(site, first) == successor(site, second) == third["id"]


def test_an_unmerge_gives_an_ecg_its_own_assessment_back(service):
    site = new_site(service)
    own = site.assess(ecg("af", "a"))
    site.cards(hook_call("child", patient=patient("child", "male", "2020-01-01")))
    site.post("/fhir/Patient/$merge", pair("a", "child"))
    merged = shown_with(site, "child")
    assert (successor(site, own), listed(site)) == (merged["id"], [merged["id"]])
    assert site.get("/audit/report").json()["rhythms"]["unreadable"] == 1

    site.post("/fhir/Patient/$unmerge", pair("a", "child"))
    assert (read(site, own), successor(site, merged)) == (own, None)
    assert read(site, merged)["status"] == "entered-in-error"
    for status, ids in {
        "entered-in-error": [merged["id"]],
        "amended": [],
        "final": [own["id"]],
    }.items():
        search = f"/fhir/RiskAssessment?status={status}"
        assert [each["id"] for each in resources(site, search)] == ids
        assert site.get(f"{search}&_summary=count").json()["total"] == len(ids)
    assert listed(site, "/console?patient=a") == [own["id"]]
    report = site.get("/audit/report").json()
    assert (report["ecgs"], report["rhythms"]["af"]) == (1, 1)


def test_pages_of_current_assessments_skip_and_repeat_none(service):
    site = new_site(service)
    current = []
    for number, births in enumerate([1, 3, 1, 1, 4, 2, 1]):
        for year in range(1950, 1950 + births):
            made = site.assess(
                bundle(ecg("flat", f"{number}"), patient(f"{number}", "male", f"{year}"))
            )
        current.append(made)
    for count in 1, 2, 3, 50:
        url = f"/fhir/RiskAssessment?superseded=false&_sort=_lastUpdated&_count={count}"
        assert resources(site, url) == current
        first = site.get(url).json()
        assert (first["total"], len(first["entry"])) == (7, min(count, 7))
    assert site.get("/fhir/RiskAssessment?superseded=false&_summary=count").json()["total"] == 7
    assert site.get("/fhir/RiskAssessment?_summary=count").json()["total"] == 13


def test_a_later_page_by_status_counts_none_that_came_after_the_first(service):
    site = new_site(service)

    def assess_twice(who):
        for year in "1950", "1951":
            site.assess(bundle(ecg("flat", who), patient(who, "male", year)))

    assess_twice("a")
    assess_twice("b")
    searches = "status=final", "status=amended", "superseded=false&_lastUpdated=gt2020&date=2026"
    firsts = [site.get(f"/fhir/RiskAssessment?{query}&_count=1").json() for query in searches]
    assess_twice("c")
    for query, first in zip(searches, firsts, strict=True):
        (following,) = (link["url"] for link in first["link"] if link["relation"] == "next")
        second = site.get(following).json()
        assert (first["total"], second["total"], len(second["entry"])) == (2, 2, 1), query


def test_a_cards_link_leads_on_to_the_current_assessment_and_no_further(embedded, who):
    other = embedded.assess(ecg("af", f"{who}-2"))
    embedded.assess(observation(simulate("af", duration_s=120), who, MARCH))
    url = embedded.cards(hook_call(who))[0]["links"][0]["url"]
    new, visitor = shown_with(embedded, who, HYPERTENSION), Visitor(embedded)
    (onward,) = re.findall('href="(.+?)">Open the current', visitor.open(url).text)
    onward = onward.replace("&amp;", "&")
    page = visitor.open(onward).text
    assert f"RiskAssessment/{new['id']}" in page
    go = urlencode([*re.findall('type="hidden" name="(.+?)" value="(.+?)"', page), ("at", "1:00")])
    assert visitor.open(f"/evidence/{new['id']}?{go}").status_code == 200
    assert visitor.open(onward.replace(new["id"], other["id"])).status_code == 403


def test_a_review_follows_its_ecg_or_alarm_which_counts_once(service, tmp_path):
    site = new_site(service)
    message = alarm(bedside.lead_off(), "b", MARCH, "asystole")
    normal, false = site.assess(ecg("sinus", "a")), site.post(TRIAGE, message).json()
    withheld = site.assess(bundle(ecg("af", "c"), patient("c", "male", "2020-01-01")))
    site.cards(hook_call("c", patient=patient("c", "male", "1920-01-01")))
    for made, truth in (normal, "normal"), (false, "false"), (withheld, "af"):
        assert site.post(f"/audit/reviews/{made['id']}", {"truth": truth}).ok
    shown_with(site, "a", HYPERTENSION)
    uncertain = site.post(TRIAGE, bundle(message, patient("b", "male", "2020-01-01"))).json()
    assert (finding(uncertain), successor(site, false)) == ("uncertain", uncertain["id"])

    report = site.get("/audit/report").json()
    assert (report["ecgs"], report["days"][0]["alarms"]) == (2, 1)
    counts = {
        each["subject"]: (each["reviewed"], each["negatives_reviewed"], each["negatives"])
        for each in report["accuracy"]
    }
    assert counts == {"af": (2, 1, 1), "alarms": (1, 0, 0), "asystole": (1, 0, 0)}
    assert report["accuracy"][0]["sensitivity"]["value"] == 1
    site.command("cases", "rhythm", tmp_path / "ward")
    assert len(list((tmp_path / "ward").glob("*.hea"))) == 2
    rows = list(csv.DictReader(io.StringIO(site.get("/audit/export/assessments.csv").text)))
    assert sorted(bool(row["superseded_by"]) for row in rows) == [False] * 3 + [True] * 5
    assert site.get("/audit/export/assessments.ndjson?superseded=false").text.count("\n") == 3

    site.cards(hook_call("b", patient=patient("b", "male", "1920-01-01")))
    adult = site.post(TRIAGE, message).json()
    assert (adult, successor(site, uncertain)) == (false, false["id"])


@pytest.mark.parametrize("how", ["retract", "entered-in-error", "amended", "unmerge"])
def test_a_withdrawn_ecg_gives_no_score_and_no_advice(embedded, how):
    site = new_site(embedded)
    owner = "b" if how == "unmerge" else "a"
    site.assess(ecg("af", owner) | {"id": "ekg"})
    site.post("/fhir/Patient/$merge", pair("b", "a"))
    made = shown_with(site, "a", MITRAL_STENOSIS)
    link = site.cards(hook_call("a"))[0]["links"][0]["url"]
    assert "vitamin K" in made["mitigation"]
    assert "vitamin K" in Visitor(embedded).open(link).text

    if how == "retract":
        site.post(f"/fhir/{made['basis'][0]['reference']}/$retract")
    elif how == "unmerge":
        site.post("/fhir/Patient/$unmerge", pair("b", "a"))
    else:
        kind = "sinus" if how == "amended" else "af"
        site.post("/fhir/Observation", ecg(kind, "a") | {"id": "ekg", "status": how})
    for text in (
        Visitor(embedded).open(link).text,
        site.get(f"/evidence/{made['id']}").text,
        json.dumps(read(site, made), ensure_ascii=False),
        site.get(f"/audit/export/assessments.ndjson?_id={made['id']}").text,
    ):
        assert "Withdrawn: " in text
        assert not re.search(ADVICE, text)
    assert site.get(f"/audit/assessments/{made['id']}").json() == made


@pytest.mark.parametrize("mode", ["embedded", "redis"], ids=["sqlite", "postgresql"])
def test_the_upgrade_finds_the_assessment_that_a_card_showed_last(deploy, mode):
    with open_database(deploy(mode)) as database:
        fill_as_first_release(database)
        with database.writing() as db:
            options = config.Config(attributes={"connection": db})
            options.set_main_option("script_location", str(MIGRATIONS))
            command.upgrade(options, "0011")
            card = db.execute(sa.select(*cards.c["assessment_id", "created_at"])).first()
            stored = db.execute(table.select().order_by(table.c.number).limit(2)).all()
            copies = {row.id: str(uuid.uuid4()) for row in stored}
            for row in stored:  # A newer assessment of each ECG, made before the card was sent.
                made_at = card.created_at - timedelta(microseconds=1)
                copy = row._asdict() | {"id": copies[row.id], "created_at": made_at}
                del copy["number"]
                db.execute(table.insert(), copy)
                entity = f"RiskAssessment/{copy['id']}"
                audit.record(db, "service", audit.Action.ASSESS, "default", entity, row.resource)
        database.migrate()
        audit.seal_all(database)
        with database.writing() as db:
            criteria = assessment_search.AssessmentCriteria(
                ids=[*copies, *copies.values()], current_only=True
            )
            current = assessment_search.search(db, "default", criteria, Paging()).items
            (without_card,) = copies.keys() - {card.assessment_id}
            assert {each.id for each in current} == {card.assessment_id, copies[without_card]}
            amended = assessment_search.AssessmentCriteria(statuses=["amended"])
            superseded = assessment_search.search(db, "default", amended, Paging()).items
            assert {each.id for each in superseded} == {without_card, copies[card.assessment_id]}
            assert assessments.find_stored(db, without_card).superseded_by == copies[without_card]
            assert list(verification.faults(db)) == []
            db.execute(sa.text("UPDATE reissues SET follows = 0"))
            assert "was changed" in next(verification.faults(db))
