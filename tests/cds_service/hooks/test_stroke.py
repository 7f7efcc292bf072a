"""The `stroke-prevention` service."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from cds_service.cli.examples import bundle, condition, hook_call, observation
from cds_service.domain import now
from inference.signal.simulate import simulate
from tests.support.hooks import (
    AF,
    HYPERTENSION,
    REVIEW,
    STROKE,
    accepted,
    evidence_of,
    give,
    order,
    ordering,
    outcome,
    overridden,
    settled,
    stroke_call,
    stroke_cards,
    topics,
)
from tests.support.messages import MARCH, ecg, issue

SPEAKS = [("strokeNoAnticoagulant", "warning")]
CONFIRM = [("strokeConfirmRhythm", "warning")]
FLUTTER, MITRAL_STENOSIS, BLEED = "5370000", "79619009", "74474003"


@pytest.mark.parametrize("hook", ["patient-view", "order-select", "order-sign"])
def test_charted_af_with_a_high_score_and_no_anticoagulant(embedded, who, hook):
    call = stroke_call(who, medications=bundle(order(who, "digoxin")))
    (card,) = stroke_cards(embedded, ordering(call, order(who, "aspirin", "draft"), hook=hook))
    assert topics([card]) == SPEAKS
    assert card["summary"] == "Atrial fibrillation with CHA₂DS₂-VASc 3, and no anticoagulant"
    assert "hypertension 1; age 75 or over 2" in evidence_of(card)
    assert "Not checked: procedures" in card["detail"]
    assert ("anticoagulation: aspirin" in card["detail"]) == (hook != "patient-view")


def test_only_an_order_that_could_be_taken_for_stroke_prevention_gets_a_card(embedded, who):
    def shown(*names, selected=None):
        drafts = [order(who, name, "draft") | {"id": f"d{n}"} for n, name in enumerate(names)]
        call = ordering(stroke_call(who), *drafts, hook="order-select")
        call["context"]["selections"] = selected or [f"MedicationRequest/{d['id']}" for d in drafts]
        return topics(stroke_cards(embedded, call))

    assert shown("clopidogrel 75 mg") == shown("paracetamol", "enoxaparin 40 mg") == SPEAKS
    assert shown("amoxicillin") == shown("metoprolol") == shown("aspirin", "apixaban") == []
    assert shown("aspirin", "amoxicillin", selected=["MedicationRequest/d1"]) == []
    scan = {"resourceType": "ServiceRequest", "status": "draft", "code": {"text": "Chest X-ray"}}
    assert stroke_cards(embedded, ordering(stroke_call(who, conditions={}), scan)) == []

    embedded.assess(ecg("af", who))
    unconfirmed = ordering(stroke_call(who, [HYPERTENSION]), order(who, "aspirin", "draft"))
    assert stroke_cards(embedded, unconfirmed) == []


@pytest.mark.parametrize(
    ("codes", "age", "shown"),
    [
        ([FLUTTER], 85, SPEAKS),
        ([AF, MITRAL_STENOSIS], 35, SPEAKS),
        ([HYPERTENSION], 85, []),
        ([AF], 35, []),
        ([AF, HYPERTENSION], 35, []),
        ([AF, MITRAL_STENOSIS], 2, []),
    ],
)
def test_who_gets_a_card(embedded, who, codes, age, shown):
    born = str(now().year - age)
    assert topics(stroke_cards(embedded, stroke_call(who, codes, born))) == shown


def test_any_anticoagulant_of_this_patient_silences_it_while_it_is_listed(embedded, who):
    aspirin = order(who, "aspirin", "draft")

    def shown(*listed, drafts=()):
        call = ordering(stroke_call(who, medications=bundle(*listed)), aspirin, *drafts)
        return topics(stroke_cards(embedded, call))

    as_epic = {
        "medicationReference": {"reference": "Medication/e" + "x" * 90, "display": "ELIQUIS"}
    }
    assert shown(order(who, "Warfarin 5 MG")) == shown(order(who, as_epic)) == []
    assert shown(drafts=[order(who, "heparin infusion", "draft")]) == []
    assert shown() == shown(order(who, "warfarin", "stopped")) == SPEAKS
    theirs = order("other", "warfarin")
    assert shown(theirs, drafts=[theirs]) == shown(order(who, "heparin flush")) == SPEAKS


def test_a_list_that_is_not_whole_is_a_412_only_where_it_could_matter(embedded, who):
    more = {"link": [{"relation": "next", "url": "https://ehr.example/2"}]}
    unnamed = order(who, {"medicationReference": {"reference": "Medication/1"}})
    malformed = order(who, {"medicationCodeableConcept": "warfarin"})
    for listed in outcome("error"), bundle() | more, bundle(unnamed), bundle(malformed):
        refused = issue(embedded.post(STROKE, stroke_call(who, medications=listed)), 412)
        assert refused["expression"] == ["request.prefetch.medications"]
        assert stroke_cards(embedded, stroke_call(who, [], medications=listed)) == []
    treated = bundle(order(who, "warfarin")) | more
    assert stroke_cards(embedded, stroke_call(who, medications=treated)) == []
    assert issue(embedded.post(STROKE, hook_call(who)), 412)
    assert issue(embedded.post(STROKE, stroke_call(f"{who}-2", patient=outcome("error"))), 412)


def test_bleeding_and_appendage_occlusion_are_listed(embedded, who):
    occlusion = {
        "resourceType": "Procedure",
        "id": "p1",
        "status": "completed",
        "code": {"text": "Left atrial appendage closure"},
    }
    call = stroke_call(who, [AF, BLEED], procedures=bundle(occlusion))
    (card,) = stroke_cards(embedded, call)
    assert "- Weigh first: bleeding and left atrial appendage occlusion" in card["detail"]
    assert f"bleeding Weigh this first Condition/c{BLEED}" in evidence_of(card)
    assert "appendage occlusion Weigh this first Procedure/p1" in evidence_of(card)


def test_our_own_finding_asks_for_confirmation_until_a_clinician_gives_it(service, who):
    service.assess(ecg("af", who))
    call = stroke_call(who, [HYPERTENSION])
    (card,) = stroke_cards(service, call)
    assert topics([card]) == CONFIRM
    assert "anticoagula" not in card["summary"] + card["detail"]

    give(service, accepted(card, "12-lead"))
    assert topics(stroke_cards(service, call)) == CONFIRM
    give(service, accepted(card, "problem list"))
    (confirmed,) = stroke_cards(service, call)
    assert "A clinician has confirmed" in evidence_of(confirmed)

    resolved = condition(who, AF) | {"clinicalStatus": {"coding": [{"code": "resolved"}]}}
    assert topics(stroke_cards(service, stroke_call(who, conditions=bundle(resolved)))) == SPEAKS
    refuted = condition(who, AF) | {"verificationStatus": {"coding": [{"code": "refuted"}]}}
    assert topics(stroke_cards(service, stroke_call(who, conditions=bundle(refuted)))) == CONFIRM
    give(service, overridden(card, "misread"))
    assert stroke_cards(service, call) == []


@pytest.mark.parametrize("first", [REVIEW, STROKE])
def test_unconfirmed_af_is_raised_by_whichever_service_answers_first(deploy, who, first):
    service = deploy("embedded")  # It needs its own, since it edits cards that are sealed.
    service.serve(processes=1)
    service.assess(ecg("af", who))
    call, second = stroke_call(who, [HYPERTENSION]), {REVIEW: STROKE, STROKE: REVIEW}[first]

    def shown(path, user="Practitioner/example"):
        context = call["context"] | {"userId": user}
        return service.post(path, call | {"context": context}).json()["cards"]

    def minutes_pass():
        then = (now() - timedelta(minutes=5)).replace(tzinfo=None).isoformat(" ")
        service.sql(
            "UPDATE cards SET created_at = :then WHERE id = :id", then=then, id=card["uuid"]
        )

    (card,) = shown(first)
    assert (card["indicator"], shown(second)) == ("warning", [])
    assert len(shown(second, "Practitioner/2")) == 1
    minutes_pass()
    (card,) = shown(second)
    give(service, overridden(card))
    minutes_pass()
    assert shown(first) == shown(second) == []


def test_services_that_are_called_at_once_raise_one_card(service, who):
    service.assess(ecg("af", who))
    call = stroke_call(who, [HYPERTENSION])
    with ThreadPoolExecutor() as pool:
        answers = list(pool.map(lambda path: service.post(path, call).json(), [REVIEW, STROKE]))
    assert sorted(len(answer["cards"]) for answer in answers) == [0, 1]


def test_af_with_a_graver_finding_keeps_its_card(embedded, who):
    embedded.assess(observation(simulate("af", heart_rate_bpm=125), who, MARCH))
    assert topics(stroke_cards(embedded, stroke_call(who, []))) == CONFIRM
    assert topics(embedded.cards(hook_call(who))) == [("ecgRapidAf", "warning")]


def test_misread_ecgs_do_not_hide_an_earlier_one_with_af(embedded, who):
    for day in range(1, 6):
        embedded.assess(ecg("af", who, f"2026-03-0{day}T09:00:00Z"))
    for day in range(5, 0, -1):
        (card,) = stroke_cards(embedded, stroke_call(who, []))
        assert f"2026-03-0{day}" in card["summary"]
        give(embedded, overridden(card, "misread"))
    assert stroke_cards(embedded, stroke_call(who, [])) == []


def test_a_confirmation_goes_with_an_ecg_that_is_withdrawn(embedded, who):
    embedded.assess(ecg("af", who))
    give(embedded, accepted(embedded.cards(hook_call(who))[0], "problem list"))
    assert topics(stroke_cards(embedded, stroke_call(who, []))) == SPEAKS
    settled(embedded, hook_call(who, ecgs=ecg("af", who) | {"status": "entered-in-error"}))
    assert stroke_cards(embedded, stroke_call(who, [])) == []


def test_a_dismissal_holds_on_every_hook_until_the_grounds_change(embedded, who):
    (card,) = stroke_cards(embedded, stroke_call(who))
    give(embedded, overridden(card, "declined"))
    assert stroke_cards(embedded, ordering(stroke_call(who), order(who, "aspirin"))) == []
    after_a_stroke = stroke_call(who, [AF, HYPERTENSION, "230690007"])
    assert topics(stroke_cards(embedded, after_a_stroke)) == SPEAKS


@pytest.mark.parametrize(
    ("name", "age", "untreated"), [("synthea-af-1.json", 83, SPEAKS), ("synthea-af-2.json", 56, [])]
)
def test_synthea_charts(embedded, samples, name, age, untreated):
    """Both take warfarin for AF: a man, and a woman with no point. They keep their ages of 2025."""
    entries = json.loads((samples / name).read_bytes())["entry"]

    def only(kind):
        chosen = [each for each in entries if each["resource"]["resourceType"] == kind]
        return {"resourceType": "Bundle", "entry": chosen}

    person = only("Patient")["entry"][0]["resource"]
    who, person["birthDate"] = person["id"], str(now().year - age)
    chart = {"patient": only("Patient"), "conditions": only("Condition")}
    call = hook_call(who, **chart, medications=only("MedicationRequest"))
    assert stroke_cards(embedded, call) == []
    assert topics(stroke_cards(embedded, hook_call(who, **chart, medications=None))) == untreated


def test_a_list_that_may_hide_an_anticoagulant_is_not_whole(embedded, who):
    aspirin = order(who, "aspirin")
    masked = {
        "system": "http://terminology.hl7.org/CodeSystem/data-absent-reason",
        "code": "masked",
    }
    cut_short = {"severity": "warning", "code": "incomplete"}
    for medications in (
        bundle(aspirin, {"resourceType": "Medication"}) | {"total": 2},
        bundle(aspirin, {"resourceType": "OperationOutcome", "issue": [cut_short]}),
        bundle(aspirin | {"medicationCodeableConcept": {"coding": [masked]}}),
        bundle(order(who, "warfarin") | {"subject": {"reference": "urn:uuid:unknown"}}),
    ):
        call = stroke_call(who, medications=medications)
        refused = issue(embedded.post("/cds-services/stroke-prevention", call), 412)
        assert "medications" in refused["diagnostics"]


def test_a_patient_who_has_died_gets_no_advice(embedded, who):
    call = stroke_call(who)
    assert topics(stroke_cards(embedded, call)) == SPEAKS
    call["prefetch"]["patient"]["deceasedBoolean"] = True
    assert stroke_cards(embedded, call) == []
