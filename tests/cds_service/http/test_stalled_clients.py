"""Clients that stall or idle are closed, and honest slow ones are served."""

import socket
import time
from contextlib import ExitStack

import pytest
import requests

from cds_service.cli.examples import alarm, hook_call
from cds_service.domain import now
from cds_service.hl7v2 import exchange, framed
from cds_service.listening import MAX_CONNECTIONS
from cds_service.monitors.gateway_simulator import GatewaySimulator
from tests.support import bedside
from tests.support.deployment import ServerMissingError, deployed, eventually
from tests.support.gateway import certificate, listening, msa
from tests.support.messages import MARCH, TRIAGE, ecg, edf_bytes, finding, issue, recording
from tests.support.stalling import (
    MLLP_STALLS,
    SOCKETS,
    UPLOAD,
    Stalled,
    answer_to,
    head,
    http_stalls,
    proxy,
)

pytestmark = pytest.mark.skipif(not SOCKETS.exists(), reason="needs Linux's /proc/net/tcp")

TIMEOUT_S = 2
HEARTBEAT = GatewaySimulator("icu^^1", "1").alarm("vt", now(), "1", "end").encode()


@pytest.fixture(scope="module")
def impatient(tmp_path_factory):
    folder = tmp_path_factory.mktemp("impatient")
    with deployed(folder, "embedded", client_timeout_s=TIMEOUT_S, alarm_deadline_s=60) as service:
        service.serve(processes=1)
        yield service


@pytest.fixture
def proxied(embedded):
    """The address of the shared service behind the shipped proxy configuration."""
    try:
        with proxy(embedded) as port:
            yield port
    except ServerMissingError as missing:
        pytest.skip(str(missing))


def through(port, service, path, **options):
    headers = {"Authorization": f"Bearer {service.key}", **options.pop("headers", {})}
    with requests.Session() as session:
        session.trust_env = False
        return session.post(f"http://127.0.0.1:{port}{path}", headers=headers, **options)


def test_every_kind_of_stalled_client_is_closed_and_nothing_of_it_is_stored(impatient, who):
    stalls = http_stalls(impatient.key)
    never_reads = "never reads", stalls.pop("never reads")
    with Stalled(impatient.port, [*stalls.items()] * 30 + [never_reads]) as stalled:
        assert len(stalled.remaining()) > 0
        answer = impatient.post(TRIAGE, alarm(bedside.asystole(), who, MARCH, "asystole"))
        assert finding(answer.json()) == "true"
        stalled.wait_until_gone(40)
    assert not impatient.search("stalled", "Observation")
    assert '"level": "ERROR"' not in impatient.log.read_text()


@pytest.mark.parametrize("kind", ["half a body", "stalled upload"])
def test_a_body_that_stops_is_answered_with_the_cause(impatient, kind):
    with socket.create_connection(("127.0.0.1", impatient.port), 60) as line:
        line.sendall(http_stalls(impatient.key)[kind][0])
        status, outcome = answer_to(line)
    assert status == 408
    assert "stopped coming" in outcome["issue"][0]["diagnostics"]


def test_a_slow_upload_may_take_longer_than_the_timeout(impatient, who):
    body = edf_bytes(recording("sinus"))
    path = UPLOAD.replace("stalled", who)
    with socket.create_connection(("127.0.0.1", impatient.port), 60) as line:
        line.sendall(head(path, impatient.key, len(body), "application/octet-stream"))
        for start in range(0, len(body), size := len(body) // 12):
            line.sendall(body[start : start + size])
            time.sleep(TIMEOUT_S / 8)
        assert answer_to(line)[0] == 201
    assert finding(eventually(lambda: impatient.search(who))[0]) == "normal"


def test_the_listener_closes_stalled_senders_and_keeps_a_quiet_gateway(impatient):
    listener = listening(impatient)
    stalls = [*MLLP_STALLS.items(), ("half a second frame", (framed(HEARTBEAT) + b"\x0bMSH", b""))]
    with listener.connect() as gateway:
        assert msa(exchange(gateway, HEARTBEAT))[1] == "CA"
        with Stalled(listener.port, stalls * 60) as stalled:
            stalled.wait_until_gone(40)
        assert msa(exchange(gateway, HEARTBEAT))[1] == "CA"
    impatient.kill(listener.process)


def test_a_stalled_tls_handshake_is_closed(impatient, tmp_path):
    pem = certificate(tmp_path / "a")
    listener = listening(impatient, "--tls-cert", pem, "--tls-ca", pem)
    with Stalled(listener.port, [("silent", (b"", b"")), ("half", (b"\x16\x03\x01", b""))]) as each:
        each.wait_until_gone(40)
    impatient.kill(listener.process)


def test_a_full_listener_makes_room_for_a_new_gateway_and_keeps_the_old_one(embedded):
    listener = listening(embedded)
    with listener.connect() as old, ExitStack() as silent:
        exchange(old, HEARTBEAT)
        first, *_ = (silent.enter_context(listener.connect()) for _ in range(MAX_CONNECTIONS - 1))
        listener.accepts(HEARTBEAT.decode())
        assert first.recv(1) == b""
        assert msa(exchange(old, HEARTBEAT))[1] == "CA"
    assert "to make room" in embedded.log.read_text()
    embedded.kill(listener.process)


def test_behind_the_proxy_no_stalled_request_reaches_the_service(embedded, proxied, who):
    def requests_seen():
        return embedded.log.read_text().count('"route": "POST')

    stalls = http_stalls(embedded.key)
    unfinished = [each for each in stalls.items() if each[1][0].startswith(b"POST")]
    before = requests_seen()
    with Stalled(proxied, unfinished * 75) as stalled:
        sent = alarm(bedside.asystole(), who, MARCH, "asystole")
        assert finding(through(proxied, embedded, TRIAGE, json=sent).json()) == "true"
        assert len(set(stalled.remaining())) == len(unfinished)
    embedded.get("/health")
    assert requests_seen() == before + 1


def test_the_proxy_keeps_the_host_and_the_limits_and_logs_no_url(embedded, proxied, who):
    forged = {"X-Forwarded-Proto": "https", "X-Forwarded-Ssl": "on"}
    call = hook_call(who, ecgs=ecg("af", who))
    embedded.assess(ecg("af", who))
    cards = through(proxied, embedded, "/cds-services/ecg-review", json=call, headers=forged)
    assert cards.json()["cards"][0]["links"][0]["url"].startswith(f"http://127.0.0.1:{proxied}/")

    large, upload = bytes(65 << 20), UPLOAD.replace("stalled", who)
    assert "too large" in str(issue(through(proxied, embedded, f"{TRIAGE}?{who}", data=large), 413))
    assert "EDF" in str(through(proxied, embedded, upload, data=large).json())
    refused = through(proxied, embedded, upload, data=large, headers={"Authorization": "Bearer x"})
    assert refused.status_code == 401

    logged = (embedded.folder / "proxy.log").read_text()
    assert cards.headers["X-Request-ID"] in logged
    assert who not in logged
    assert embedded.key not in logged
