"""Runs schemathesis against the OpenAPI description, on a service of its own with no network.

The description calls every parameter a string and gives bodies only in outline, so random requests
would be refused at the first check. Half the values are therefore plausible ones, such as the ids
of stored records. The answers are checked against the description as it is published.

`FUZZ_EXAMPLES` is the number of random requests for each operation, and `FUZZ_SEED` gives others.
It needs Linux and root.
"""

import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.fuzz_targets import WHO, fhir_requests, hook_calls
from benchmarks.fuzzing import SEED
from benchmarks.isolation import Row, isolated
from cds_service.cli.examples import hook_call
from cds_service.domain import now
from tests.support import servers
from tests.support.deployment import Deployment
from tests.support.malformed import ODD
from tests.support.messages import ecg

EXAMPLES = os.environ.get("FUZZ_EXAMPLES", "100")
# The service may refuse what the description allows, since that is only an outline.
_NOT_CHECKED = "positive_data_acceptance"
# OpenAPI cannot say that a status has a body unless this was asked for.
_NO_BODY = "`return=minimal`"
_DATES = "2020", "ge2020-02", "lt9999-12-31", "gt0001-01-01T00:00:00+14:00", "ne2024,2025"
_ODD_TEXTS = [each for each in ODD if isinstance(each, str) and each != "\ud800"]


def run(_data: Path) -> Iterator[Row]:
    yield ["Operations", "Requests", "2xx", "5xx", "Faults"]
    yield from isolated(explore)


def explore(folder: Path) -> Iterator[Row]:
    with servers.started(servers.Postgres, servers.Redis) as (database, broker):
        service = Deployment(folder, database_url=database.url, broker_url=broker.url)
        described, report = Path(folder, "openapi.json"), Path(folder, "report.json")
        described.write_text(json.dumps(_with_plausible_values(service.start())))
        options = {
            "url": service.url,
            "header": f"Authorization: Bearer {service.key}",
            "max-examples": EXAMPLES,
            "seed": SEED,
            "request-timeout": 10,
            "max-redirects": 0,
            "exclude-checks": _NOT_CHECKED,
            "generation-database": "none",
            "warnings": "off",
            "report-json-path": report,
        }
        command = sys.executable, "-m", "schemathesis.cli", "run", described, "--no-shrink"
        words = (f"--{name}={value}" for name, value in options.items())
        subprocess.run([*command, *words], cwd=folder, stdout=sys.stderr)
        found = json.loads(report.read_text())
        statuses = re.findall(r'"status": (\d)', service.log.read_text())
    faults = [each["title"] for each in (*found["failures"], *found["errors"])]
    counts = found["operations"]["tested"], len(statuses), statuses.count("2"), statuses.count("5")
    yield [*map(str, counts), "; ".join(faults) or "none"]


def _with_plausible_values(service: Deployment) -> dict:
    """Return the description with examples for its bodies, and choices for its parameters."""
    assessment = service.assess(ecg("af", WHO, now().isoformat()))
    service.cards(hook_call(WHO))
    references = f"RiskAssessment/{assessment['id']}", assessment["basis"][0]["reference"]
    ids = [each.partition("/")[2] for each in references]
    by_name = {
        **dict.fromkeys(["id", "_id", "identifier"], ids),
        **dict.fromkeys(["observation", "target", "entity", "assessment"], references),
        **dict.fromkeys(["patient", "subject"], (WHO, f"Patient/{WHO}", "urn:oid:1.2|7")),
        **dict.fromkeys(["date", "_lastUpdated", "issued", "recorded", "from", "to"], _DATES),
        **dict.fromkeys(["number", "_count", "probability"], ("1", "2", "0", "ge50", "9" * 20)),
        "service": ("ecg-review", "stroke-prevention", "medication-safety"),
        "name": ("finding", "statement"),
        "_sort": ("date", "-date", "_lastUpdated", "-probability"),
    }
    bodies = [*fhir_requests(), *hook_calls(), ("/audit/reviews/1", {"truth": "normal"})]

    description = service.get("/openapi.json").json()
    for path, operations in description["paths"].items():
        route = re.sub(r"\\{\w+\\}", "[^/]+", re.escape(path))
        examples = [body for url, body in bodies if re.fullmatch(route, url)]
        for operation in operations.values():
            for parameter in operation["parameters"]:
                quoted = re.findall("`(.+?)`", parameter["description"].replace(_NO_BODY, ""))
                usual = [*by_name.get(parameter["name"], ()), *quoted] or ["1"]
                odd = [{"enum": _ODD_TEXTS}] if parameter["in"] == "query" else []
                parameter["schema"]["anyOf"] = [{"enum": usual}, {"enum": usual}, *odd, {}]
            for content in operation.get("requestBody", {}).get("content", {}).values():
                content["examples"] = {str(n): {"value": each} for n, each in enumerate(examples)}
    return description
