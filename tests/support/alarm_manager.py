"""An alarm manager and a gateway on loopback, built on hl7apy, which the service does not use."""

import socket
import threading
from contextlib import contextmanager, suppress

from hl7apy.core import Message
from hl7apy.mllp import AbstractHandler, MLLPRequestHandler, MLLPServer
from hl7apy.parser import parse_message

from tests.support.deployment import eventually
from tests.support.monitor_alarms import command


def new_message(kind, control_id, version="2.6", **segments):
    """Build a message from the fields of each segment, or from a list of those for several."""
    message = Message(version=version)
    message.msh.msh_3, message.msh.msh_9, message.msh.msh_10 = "TESTS", kind, control_id
    message.msh.msh_11, message.msh.msh_18 = "P", "UNICODE UTF-8"
    for name, given in segments.items():
        for fields in given if isinstance(given, list) else [given]:
            segment = message.msh if name == "msh" else message.add_segment(name.upper())
            for number, value in fields.items():
                setattr(segment, f"{name}_{number}", value)
    return message


def send(listener, message):
    """Send a message, and return its acknowledgement."""
    with listener.connect() as line:
        line.sendall(message.to_mllp().encode())
        line.shutdown(socket.SHUT_WR)
        with line.makefile("rb") as answers:
            return parse_message(answers.read().decode().strip("\x0b\x1c\r"))


def rows(verdict):
    """Return the first OBX-5 for each code in OBX-3."""
    return {row.obx_3.cwe_1.value: row.obx_5.to_er7() for row in [*verdict.obx][::-1]}


class AlarmManager(MLLPServer):
    """Answers with each of `codes` in turn, and then with CA.

    As hl7apy does, it hangs up after each message, unless it `keeps_connections`.
    """

    daemon_threads = True

    def __init__(self):
        handlers = {"ORU^R40^ORU_R40": (_Acknowledger, self)}
        super().__init__("127.0.0.1", 0, handlers, 600, _Connection)
        self.url = f"mllp://127.0.0.1:{self.server_address[1]}"
        self.received, self.codes = [], []
        self.connections, self.keeps_connections = 0, False

    def got(self, count):
        eventually(lambda: len(self.received) >= count)
        return [parse_message(text, find_groups=False) for text in self.received]


class _Connection(MLLPRequestHandler):
    def handle(self):
        self.server.connections += 1
        if not self.server.keeps_connections:
            return super().handle()
        unread = b""
        with suppress(ConnectionError):
            while part := self.request.recv(1 << 16):
                *frames, unread = (unread + part).split(self.eb + self.cr)
                for frame in frames:
                    self.wfile.write(self._route_message(frame[1:].decode()).encode())
        return None


class _Acknowledger(AbstractHandler):
    def __init__(self, message, manager):
        super().__init__(message)
        self._manager = manager

    def reply(self):
        """Several codes, such as "CA AA", give an acknowledgement each."""
        manager, header = self._manager, parse_message(self.incoming_message.split("\r")[0]).msh
        codes = manager.codes.pop(0) if manager.codes else "CA"
        manager.received.append(self.incoming_message)
        return "".join(
            new_message("ACK^R40^ACK", "1", msa={1: code, 2: header.msh_10.value}).to_mllp()
            for code in codes.split()
        )


@contextmanager
def alarm_manager(service, name="manager"):
    """Start an alarm manager, which is one of the service's destinations for the block."""
    with AlarmManager() as manager:
        threading.Thread(target=manager.serve_forever, args=[0.01], daemon=True).start()
        command(service, "destinations", "set-alarm-manager", name, manager.url)
        try:
            yield manager
        finally:
            service.run("destinations", "remove", name)
            manager.shutdown()
