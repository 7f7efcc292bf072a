"""What the service says of itself is what it does."""

import re
import uuid

import pytest

from cds_service.app import create_app
from cds_service.settings import Settings
from tests.support.messages import ecg

PATH_VALUES = {"id": uuid.uuid4(), "number": 1, "service": "ecg-review", "name": "finding"}


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    return create_app(Settings(home=tmp_path_factory.mktemp("routes")))


def test_openapi_describes_every_route_and_no_other(app, embedded):
    routes, published = app.url_map, embedded.get("/openapi.json").json()
    served = {
        (rule.endpoint, method)
        for rule in routes.iter_rules()
        for method in rule.methods - {"HEAD", "OPTIONS"}
        if not rule.endpoint.startswith("web.")  # Pages are for people.
    }
    match = routes.bind("localhost").match
    described = {
        (
            match(path.format(**PATH_VALUES), method)[0],
            method.upper(),
        )
        for path, methods in published["paths"].items()
        for method in methods
    }
    assert described == served


def test_a_path_allows_only_the_methods_that_openapi_gives(app, embedded):
    allowed_at = app.url_map.bind("localhost").allowed_methods
    for path, methods in embedded.get("/openapi.json").json()["paths"].items():
        allowed = set(allowed_at(path.format(**PATH_VALUES))) - {"HEAD", "OPTIONS"}
        assert allowed == set(map(str.upper, methods)), path


def test_a_minimal_answer_is_not_labelled_as_json(embedded, who):
    minimal = {"Prefer": "return=minimal"}
    answer = embedded.post("/fhir/Observation", ecg("flat", who), headers=minimal)
    assert (answer.status_code, answer.content) == (201, b"")
    assert "Content-Type" not in answer.headers
    assert embedded.get(answer.headers["Location"]).ok


def test_each_route_asks_for_the_scope_that_openapi_gives(embedded):
    published = embedded.session.get(f"{embedded.url}/openapi.json").json()
    reader = embedded.add_key("--scope", "read")
    for path, methods in published["paths"].items():
        for method, operation in methods.items():
            url = path.format(**PATH_VALUES)
            answer = embedded.request(method, url, key=reader)
            match operation["security"]:
                case []:
                    assert embedded.request(method, url, key="none").status_code == 200
                case [{"key": ["read"]}]:
                    assert answer.status_code in (200, 400, 404)
                case [{"key": [scope]}, *_]:
                    assert (answer.status_code, f"`{scope}`" in answer.text) == (403, True), path


def test_the_capability_statement_defines_every_operation(embedded, app):
    statement = embedded.get("/fhir/metadata").json()
    defined = {f"#{each['id']}": each for each in statement["contained"]}
    stated = {
        "/fhir/{}/{}${}".format(
            resource["type"],
            "ID/" if defined[operation["definition"]]["instance"] else "",
            operation["name"],
        )
        for resource in statement["rest"][0]["resource"]
        for operation in resource.get("operation", [])
    }
    rules = (rule.rule for rule in app.url_map.iter_rules())
    assert stated == {re.sub("<.*>", "ID", rule) for rule in rules if "$" in rule}
