"""The stays that follow from a patient's ADT events."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cds_service.domain.adt import AdtEvent, Kind, Location, stays_from
from cds_service.domain.patients import Patient

START = datetime(2026, 3, 1, tzinfo=UTC)
ARRIVED = START + timedelta(days=1)


def events(story):
    """Read `kind bed [visit [minute]]` for each event. They are entered ten minutes apart."""
    found = []
    for number, words in enumerate(story.split(", ")):
        kind, bed, visit, minute = (*words.split(), "", "", "")[:4]
        entered = START + timedelta(minutes=10 * number)
        occurred = START + timedelta(minutes=int(minute)) if minute else entered
        what = Kind(kind), visit, Location.of(f"ICU^^{bed}"), frozenset()
        times = occurred, entered, entered, ARRIVED
        found.append(AdtEvent(str(number), Patient("s", "1"), *what, *times))
    return found


def beds_held(told):
    return "".join(stay.location.bed[-1] for stay in stays_from(told) if stay.ended_at is None)


@pytest.mark.parametrize(
    ("story", "held"),
    [
        ("admit A", "A"),
        ("admit A, transfer B", "B"),
        ("admit A, transfer", ""),
        ("admit A, update B", "A"),
        ("admit A, discharge A, update A", ""),
        ("admit A, transfer B, cancel-transfer", "A"),
        ("admit A, transfer B, cancel-transfer A, transfer C", "C"),
        ("transfer B, cancel-transfer A", "A"),
        ("admit A v 0, transfer B v 5, transfer B v 5, cancel-transfer", "A"),
        ("admit A, transfer B, cancel-admit B", ""),
        ("admit A, discharge A, cancel-discharge", "A"),
        ("admit A, discharge A, cancel-discharge B", "B"),
        ("admit A v, transfer B v, discharge B v 5", ""),  # The discharge is dated back.
        ("admit A v, transfer B v, transfer C v 5", "B"),
        ("admit A old, admit B new, discharge A old", "B"),
        ("admit A ward, register B clinic, discharge B clinic", "A"),
    ],
)
def test_events_leave_a_patient_in_the_right_bed(story, held):
    assert beds_held(events(story)) == held


WORDS = st.tuples(st.sampled_from(list(Kind)), st.sampled_from("ABC"), st.sampled_from("vw"))


@given(st.lists(WORDS.map(" ".join), min_size=1, max_size=8), st.randoms())
def test_neither_order_nor_repeats_change_the_stays(story, rng):
    told = events(", ".join(story))
    movements = [each for each in told if not each.kind.startswith("cancel")]
    repeats = [replace(each, id="again") for each in rng.sample(movements, len(movements) // 2)]
    assert stays_from(rng.sample(told, len(told))) == stays_from(told)
    assert beds_held([*told, *repeats]) == beds_held(told)


@given(st.lists(WORDS.map(" ".join), min_size=1, max_size=8), st.randoms())
def test_a_cancellation_that_is_sent_again_cancels_nothing_more(story, rng):
    told = events(", ".join(story))
    assert beds_held([*told, replace(rng.choice(told), id="again")]) == beds_held(told)


def test_a_bed_is_the_same_whatever_its_case_and_further_components():
    bed = Location.of("ICU^4^B^NORTH")
    assert bed.may_be(Location.of("icu^4^b"))
    assert bed.may_be(Location.of("ICU&1.2.3&ISO^4^B^North^^N"))
    assert not bed.may_be(Location.of("ICU^4^B^SOUTH"))
    assert Location.of("ICU") is None


def test_an_ampersand_in_a_name_tells_beds_apart():
    assert Location.of("A&E^1^1").unit == "A&E"
    assert Location.of("A&E^1^1").may_be(Location.of("A&E&1.2.3&ISO^1^1"))
    assert not Location.of("A&E^1^1").may_be(Location.of("A&T^1^1"))
