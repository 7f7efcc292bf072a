"""Who may connect to `monitor`, and how it stops."""

import ssl

import pytest
from click.testing import CliRunner

from cds_service.cli import main
from cds_service.domain import now
from cds_service.domain.errors import SetupError
from cds_service.hl7v2 import exchange
from cds_service.listening import ListenerConfig
from cds_service.monitors.gateway_simulator import GatewaySimulator
from tests.support.gateway import certificate, listening, msa
from tests.support.messages import edf_bytes, finding, recording


def test_off_loopback_the_senders_must_be_known():
    """Only the check runs: nothing listens, and nothing is sent."""
    with pytest.raises(SetupError, match="client certificates"):
        ListenerConfig("0.0.0.0", 0).check()
    ListenerConfig("0.0.0.0", 0, tls=ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).check()
    for options, cause in [
        (["--allow", "0.0.0.0/0"], "not every address"),
        (["--tls-cert", __file__], "needs both"),
        (["--tls-cert", __file__, "--tls-ca", __file__], "not PEM"),
    ]:
        refused = CliRunner().invoke(main, ["monitor", "--port", "0", *options])
        assert refused.exit_code
        assert cause in refused.stderr


def test_a_sender_needs_its_certificate_and_address_and_a_stop_loses_no_alarm(
    embedded, tmp_path, who
):
    ours, theirs, stranger = (certificate(tmp_path / name) for name in "abc")
    listener = listening(embedded, "--tls-cert", ours, "--tls-ca", theirs, "--allow", "127.0.0.1")
    embedded.run("units", "set", "tls", "--alarm", "vf", "--deadline", 1)
    alarm = GatewaySimulator("tls^^1", who).alarm("vf", now(), "1").encode()

    def send(shown, address="127.0.0.1"):
        context = ssl.create_default_context(cafile=ours)
        if shown:
            context.load_cert_chain(shown)
        plain = listener.connect(source_address=(address, 0))
        with plain, context.wrap_socket(plain, server_hostname="127.0.0.1") as line:
            return msa(exchange(line, alarm))[1]

    for refused in (None,), (stranger,), (theirs, "127.0.0.2"):
        with pytest.raises((ssl.SSLError, ConnectionError)):
            send(*refused)
    (file := tmp_path / "a.edf").write_bytes(edf_bytes(recording("sinus")))
    replay = "replay", file, "--fast", "--port", listener.port, "--tls-cert", theirs, "--tls-ca"
    assert CliRunner().invoke(main, list(map(str, [*replay, ours]))).exit_code == 0
    assert "No answer" in CliRunner().invoke(main, list(map(str, [*replay, stranger]))).stderr

    assert send(theirs) == "CA"
    listener.process.terminate()
    assert listener.process.wait() == 0
    assert list(map(finding, embedded.search(who))) == ["uncertain"]
    embedded.kill(listener.process)
