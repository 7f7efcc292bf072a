"""Sound FHIR requests, and ways to damage them."""

import copy
import json

from cds_service.cli.examples import bundle, condition, patient
from tests.support.messages import ASSESS, TRIAGE, ecg, numbered, pair, places
from tests.support.messages import requests_bundle as requests

ODD = [
    *(None, True, [], {}, [None], [[]], 0, -1, 1e308, 1e-320, 10**30, "", " ", "nan", "x" * 3000),
    *("\x00", "a\x00b", "\ud800", "é\u2028", "%00", "|", "#", "Patient/", "urn:uuid:", "PUT"),
    *("0000", "9999-12-31T23:59:59-14:00", "0001-01-01T00:00:00+14:00", "amended", "cancelled"),
    *("Bundle", "Patient", "Parameters", "Observation", "Patient?identifier=%00|%ff"),
]


def sound_requests(who):
    strip = ecg("flat", who) | numbered("1") | {"id": "ekg", "meta": {"versionId": "1"}}
    strip["component"][0]["valueSampledData"]["data"] = "1 2 E 4"
    strip |= {"encounter": {"reference": "Encounter/1"}}
    person = patient(who, "male", "1950") | numbered(who)
    chart = person, condition(who, "38341003") | {"id": "c"}
    transaction = requests("transaction", strip, *chart)
    transaction["entry"][0]["request"]["ifNoneExist"] = "identifier=urn:accession|2"
    contained = {"contained": [person], "subject": {"reference": f"#{who}"}}
    return [
        (ASSESS, bundle(strip, *chart)),
        (TRIAGE, strip),
        ("/fhir/Observation", strip | contained | {"status": "amended"}),
        ("/fhir/Observation", strip | {"status": "entered-in-error"}),
        ("/fhir", transaction),
        ("/fhir", transaction | {"type": "batch"}),
        ("/fhir/Patient/$merge", pair(who, f"{who}-2")),
    ]


def damaged(message, rng):
    message = copy.deepcopy(message)
    container, key = rng.choice(list(places(message)))
    match rng.randrange(8):
        case 0:
            del container[key]
        case 1 if isinstance(container, dict):
            container[str(rng.choice(ODD))] = rng.choice(ODD)
        case 2:
            body = bytearray(json.dumps(message).encode())
            body[rng.randrange(len(body))] = rng.randrange(256)
            return bytes(body)
        case _:
            container[key] = rng.choice(ODD)
    return json.dumps(message).encode()
