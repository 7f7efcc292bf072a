"""A reader's corrections leave an interpretation in which nothing contradicts them."""

import random
from functools import cache

import msgspec
import pytest

from cds_service import narrative
from inference import analyze
from inference.interpretation import Interpretation, Rhythm
from inference.over_read import CHOICES, MEASUREMENTS, OverReadError, with_edits, with_rhythm
from inference.signal.simulate import simulate
from inference.statements import CATALOGUE, Severity, rank
from tests.support.messages import real_recording
from tests.support.readings import interpret, twelve_leads


def codes(ecg):
    return [each.code for each in ecg.statements]


@cache
def simulated(kind):
    return analyze(simulate(kind)).finding


def test_a_corrected_rhythm_keeps_the_other_findings():
    long_qt, _ = interpret(twelve_leads(), qt_ms=480, qtc_ms=520)
    af = with_rhythm(long_qt, Rhythm.AF)
    assert (set(codes(af)), af.pr_ms, af.af_burden) == ({"af", "long-qt"}, None, 1)
    assert set(codes(with_rhythm(af, Rhythm.NORMAL))) == {"sinus-rhythm", "long-qt"}


def test_a_normal_ecg_is_no_longer_normal_once_anything_is_added():
    normal, _ = interpret(twelve_leads(), qt_ms=380)
    assert "normal-ecg" in codes(normal)
    edited = with_edits(normal, add=["inferior-infarct"])
    assert ("normal-ecg" in codes(edited), edited.severity) == (False, Severity.ABNORMAL)
    assert edited.twelve_lead.category == "inferior_mi"


def test_infarction_is_no_longer_said_to_be_hidden_by_a_refuted_block(data):
    lbbb = analyze(real_recording(data, 4538)).finding.for_patient(60, "male")
    assert "cannot be assessed under left" in str(narrative.observations(with_edits(lbbb)))
    for edits in {"add": ["rbbb"]}, {"remove": ["lbbb"]}, {"add": ["acute-infarct"]}:
        edited = with_edits(lbbb, **edits)
        assert "cannot be" not in f"{edited.statements} {narrative.observations(edited)}"


def test_measurements_restate_what_follows_from_them():
    normal, _ = interpret(twelve_leads(), qt_ms=380, heart_rate_bpm=60)
    edited = with_edits(normal, measurements={"qt_ms": 520, "pr_ms": 240})
    assert (edited.qtc_ms, edited.qtc_bazett_ms, edited.severity) == (520, 520, Severity.URGENT)
    assert {"long-qt", "first-degree-av-block"} <= set(codes(edited))
    assert with_edits(edited, remove=["long-qt"]).qtc_ms is None
    back = with_edits(edited, measurements={"qt_ms": 400, "pr_ms": 180})
    assert not {"long-qt", "first-degree-av-block"} & set(codes(back))


@pytest.mark.parametrize(
    ("measured", "stated"),
    [
        ({"heart_rate_bpm": 25}, "extreme-bradycardia"),
        ({"heart_rate_bpm": 130}, "sinus-tachycardia"),
        ({"qrs_axis_deg": -80}, "left-axis-deviation"),
    ],
)
def test_an_ecg_is_not_normal_with_an_abnormal_rate_or_axis(measured, stated):
    normal, _ = interpret(twelve_leads(), qt_ms=380, heart_rate_bpm=60)
    edited = codes(with_edits(normal, measurements=measured | {"qt_ms": None}))
    assert (stated in edited, "normal-ecg" in edited) == (True, False)


def test_refuting_af_leaves_the_pre_excitation(data):
    both = analyze(real_recording(data, 16497)).finding.for_patient(60, "male")
    assert "pre-excited-af" in codes(both)
    for edited in with_rhythm(both, Rhythm.NORMAL), with_edits(both, add=["svt"]):
        assert "pre-excitation" in codes(edited)
    assert "pre-excitation" not in codes(with_edits(both, ["svt"], ["af", "pre-excited-af"]))


@pytest.mark.parametrize(
    ("edits", "cause"),
    [
        ({"add": ["lbbb", "rbbb"]}, "exclude each other"),
        ({"add": ["normal-ecg", "lbbb"]}, "cannot also have"),
        ({"add": ["unreadable", "af"]}, "no other statement"),
        ({"measurements": {"qt_ms": 600}, "remove": ["long-qt"]}, "cannot be removed"),
        ({"measurements": {"qt_ms": 150, "qrs_ms": 200}}, "longer than the QRS"),
        ({"measurements": {"pr_ms": float("nan")}}, "must be from"),
    ],
)
def test_edits_that_contradict_each_other_are_refused(edits, cause):
    with pytest.raises(OverReadError, match=cause):
        with_edits(simulated("sinus"), **edits)


def test_any_edits_of_real_ecgs_hold_or_are_refused(data):
    draw, held = random.Random(20), 0
    numbers = 8, 39, 53, 634, 1222, 1299, 4538, 8620, 8964, 16497
    readings = [analyze(real_recording(data, n)).finding.for_patient(60, "male") for n in numbers]
    for _ in range(1500):
        ecg = draw.choice(readings)
        ecg = with_rhythm(ecg, draw.choice([ecg.rhythm] * 4 + list(Rhythm)))
        add = draw.sample(sorted(CHOICES), draw.randint(0, 3))
        remove = draw.sample(codes(ecg), draw.randint(0, 1))
        names = draw.sample(sorted(MEASUREMENTS), draw.randint(0, 2))
        values = {name: draw.choice([None, draw.randint(*MEASUREMENTS[name])]) for name in names}
        try:
            edited = with_edits(ecg, add, remove, values)
        except OverReadError:
            continue
        held += 1
        added = {CHOICES[name].code for name in add}
        assert added <= set(codes(edited)), (codes(ecg), add, remove, values)
        assert not (set(remove) - added) & set(codes(edited)), (codes(ecg), add, remove, values)
        assert (edited.rhythm is Rhythm.AF) == ("af" in codes(edited)), (codes(ecg), add, remove)
        assert "normal-ecg" not in codes(edited) or edited.severity is Severity.NORMAL
        ranks = [rank(each.code, each.variant) for each in edited.statements]
        assert ranks == sorted(ranks)
        assert msgspec.json.decode(msgspec.json.encode(edited), type=Interpretation) == edited
        assert "{" not in f"{narrative.headline(edited)} {narrative.observations(edited)}"
    assert held > 1000


def test_a_confirmed_action_does_not_ask_for_the_confirmation():
    asks = "Confirm the rhythm", "Confirm the QT", "Review the trace, and", "Review the trace now,"
    for entry in CATALOGUE.values():
        for each in entry, *entry.variants.values():
            assert (each.action is None) == (each.confirmed_action is None)
            assert not (each.confirmed_action or "").startswith(asks), each.name
