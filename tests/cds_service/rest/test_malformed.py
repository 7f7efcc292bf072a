"""Damaged requests never give a 5xx, and the layout of a sound one changes nothing."""

import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cds_service.cli.examples import bundle, condition, patient
from cds_service.domain.errors import RequestError
from cds_service.fhir import wire
from tests.support.malformed import ODD, damaged, sound_requests
from tests.support.messages import ASSESS, ecg, issue
from tests.support.messages import requests_bundle as requests

JSON = {"Content-Type": "application/fhir+json"}


def test_a_damaged_request_is_served_or_refused_but_never_fails(service):
    rng, who, seen = random.Random(0), "damaged", set()
    for route, message in sound_requests(who) * 30:
        body = damaged(message, rng)
        answer = service.post(route, data=body, headers=JSON)
        assert answer.status_code < 500, (route, body)
        assert answer.json()["resourceType"]
        seen.add(answer.status_code)
    assert seen >= {200, 201, 400, 422}
    assert service.search(who)
    assert service.search(who, "Observation")


def test_odd_parameters_and_headers_never_fail(running, who):
    service = running("redis")  # PostgreSQL refuses text that SQLite takes.
    for text in (each for each in ODD if isinstance(each, str) and each != "\ud800"):
        header = {"If-None-Exist": f"identifier=a|{text!a}{text * text.isalpha()}%00"}
        answers = [
            service.get("/fhir/RiskAssessment", params={"patient": who, "observation": text}),
            service.get("/fhir/Observation", params={"patient": f"a|{text}", "_count": text}),
            service.post("/fhir/Observation", sound_requests(who)[1][1], headers=header),
        ]
        assert max(answer.status_code for answer in answers) < 500, text


def shuffled(node, rng):
    if isinstance(node, dict):
        return {key: shuffled(node[key], rng) for key in rng.sample(list(node), len(node))}
    return [shuffled(each, rng) for each in node] if isinstance(node, list) else node


def test_a_byte_order_mark_line_ends_and_key_order_change_nothing(embedded, who):
    rng = random.Random(0)
    resources = ecg("af", who), patient(who, "male", "1950"), condition(who, "38341003")
    expected = embedded.assess(bundle(*resources))

    def post_reformatted(route, message):
        text = json.dumps(shuffled(message, rng), indent=rng.choice([None, 2, "\t"])) + "\n"
        line_end, byte_order_mark = rng.choice(["\r\n", "\r", "\n"]), rng.choice(["", "\ufeff"])
        body = byte_order_mark + text.replace("\n", line_end)
        return embedded.post(route, data=body.encode(), headers=JSON).json()

    for _ in range(12):
        assert post_reformatted(ASSESS, bundle(*resources)) == expected
        stored, *context = post_reformatted("/fhir", requests("batch", *resources))["entry"]
        location = expected["basis"][0]["reference"]
        assert stored["response"] == {"status": "201 Created", "location": location}
        assert [entry["response"]["status"] for entry in context] == ["200 OK", "200 OK"]
    assert embedded.search(who) == [expected]


@given(depth=st.integers(60, 68), text=st.text('[]{}",\\ a'))
def test_only_real_nesting_counts_towards_the_limit(depth, text):
    node = text
    for level in range(depth):
        node = {text: node} if level % 2 else [text, node, text]
    if depth <= wire.MAX_DEPTH:
        assert json.loads(wire.checked(json.dumps(node).encode())) == node
    else:
        with pytest.raises(RequestError, match="the limit is 64 levels"):
            wire.checked(json.dumps(node).encode())


def test_a_long_string_is_one_value_and_too_many_values_are_refused(embedded):
    many = [0] * (wire.MAX_VALUES + 1)
    assert wire.checked(json.dumps([str(many) + "[" * 100]).encode())
    for lead in "", " ":  # so that an escape lies across every cut that the check makes
        assert wire.checked(f"{lead}{json.dumps(chr(34) * 2**20 + '[' * 100)}".encode())
    answer = embedded.post(ASSESS, {"resourceType": "Observation", "contained": many})
    assert "too many values" in issue(answer, 400)["diagnostics"]
