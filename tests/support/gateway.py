"""A monitors' gateway that talks to a real `ecg-cds monitor`."""

import re
import socket
from dataclasses import dataclass
from datetime import timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from cds_service.domain import now
from cds_service.hl7v2 import exchange, framed
from tests.support.deployment import eventually

_LISTENING = re.compile(r'"process": (\d+), "message": "Listening for \w+ at \S+ port (\d+)')


@dataclass
class Listener:
    process: object
    port: int

    def connect(self, **options):
        return socket.create_connection(("127.0.0.1", self.port), 60, **options)

    def send(self, *messages):
        """Return the fields of each answer's MSA."""
        with self.connect() as line:
            return [msa(exchange(line, each.encode())) for each in messages]

    def accepts(self, *messages):
        for answer in self.send(*messages):
            assert answer[1:2] + answer[3:] in (["AA"], ["CA"])

    def send_roughly(self, messages, random):
        """Cut and join frames at any byte, and now and then hang up and resend the unanswered."""
        waiting = [framed(message.encode()) for message in messages]
        while waiting:
            batch = waiting[: random.randint(1, 25)]
            stream = b"".join(batch)
            if is_dropped := random.random() < 0.4:
                stream = stream[: random.randrange(len(stream))]
            with self.connect() as line:
                line.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                cuts = sorted(random.randrange(len(stream) + 1) for _ in range(3 * len(batch)))
                for start, end in zip([0, *cuts], [*cuts, None], strict=True):
                    line.sendall(stream[start:end])
                whole = stream.count(b"\x1c\r")
                answered = random.randint(0, whole) if is_dropped else whole
                answers = b""
                while answers.count(b"\x1c\r") < answered:
                    part = line.recv(65536)
                    assert part
                    answers += part
                assert answers.count(b"\rMSA|CA|") >= answered
            del waiting[:answered]


def msa(answer):
    return next(line for line in answer.decode().split("\r") if line.startswith("MSA")).split("|")


def listening(service, *options, authority="fhir-id", command="monitor"):
    """Start a listener. Unless told otherwise it takes a bare PID-3 for the FHIR id."""
    options += ("--assigning-authority", authority) if authority else ()
    process = service.spawn(command, "--port", 0, *options)

    def port():
        assert process.poll() is None, service.log.read_text()
        return dict(_LISTENING.findall(service.log.read_text())).get(str(process.pid))

    return Listener(process, int(eventually(port)))


def soon():
    """Return a time for an alarm that is still on time once its waveforms have been sent."""
    return now() + timedelta(seconds=1.9)


def streamed(monitor, recording, end):
    """Return a recording that ends at this time, as a message for each second."""
    start = end - timedelta(seconds=recording.duration_s)
    return [message for _, message in monitor.stream(recording, start, recording.duration_s)]


def certificate(path):
    """Write a key and a self-signed certificate for loopback, which is its own authority."""
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=test")
    loopback = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))])
    day = timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now() - day, now() + day)
    signed = builder.add_extension(loopback, critical=False).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(signed.public_bytes(pem) + secret)
    return path
