"""Starts the service on each stack, and times requests to it."""

import json
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from http.client import HTTPConnection
from pathlib import Path

from benchmarks.timing import times_ms
from cds_service.cli.examples import bundle, observation, patient
from inference.signal.recording import Recording
from tests.support.deployment import Deployment, ServerMissingError, deployed

TAKEN = "2026-03-01T09:30:00Z"

STACKS = {"embedded": "SQLite", "redis": "PostgreSQL and worker"}


def services() -> Iterator[tuple[str, Deployment]]:
    """Yield the service on each stack whose servers are there, with the stack's name."""
    for mode, stack in STACKS.items():
        with (
            suppress(ServerMissingError),
            tempfile.TemporaryDirectory() as folder,
            deployed(Path(folder), mode) as service,
        ):
            yield stack, service.start()


def post_times_ms(service: Deployment, path: str, messages: list[dict[str, object]]) -> list[float]:
    headers = {"Authorization": f"Bearer {service.key}", "Content-Type": "application/json"}
    with closing(HTTPConnection("127.0.0.1", service.port)) as connection:

        def post(body: bytes) -> None:
            connection.request("POST", path, body, headers)
            response = connection.getresponse()
            answer = response.read()
            assert response.status == 200, answer

        return times_ms(post, [json.dumps(message).encode() for message in messages])


def assessment_times_ms(service: Deployment, recordings: Iterable[Recording]) -> list[float]:
    """Time `$assess-ecg` on each recording, sent with a new patient."""
    messages = [
        bundle(observation(recording, who, TAKEN), patient(who, "female", "1950-01-01"))
        for recording in recordings
        for who in [str(uuid.uuid4())]
    ]
    return post_times_ms(service, "/fhir/RiskAssessment/$assess-ecg", messages)
