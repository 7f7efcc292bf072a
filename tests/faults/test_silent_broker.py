"""A broker whose host restarts, or a firewall that forgets a connection, tells the worker nothing.

The worker must notice by itself. Until then it only polls, which costs each alarm up to a second.
"""

import select
import socket
import threading
import time
from contextlib import ExitStack, suppress
from urllib.parse import urlsplit

import kombu
import pytest

from cds_service.domain.jobs import Queue
from cds_service.settings import Settings
from cds_service.usecases.tasks import BROKER_CHECK_S, publisher
from tests.support.deployment import BROKERS, eventually


class Relay(ExitStack):
    """Passes TCP connections on to a broker, until `went_down` is set.

    It then closes the broker's end of each connection, leaves the client's end open and silent, and
    hangs up on new clients until `is_back` is set. It goes down by itself at the worst moment, if
    that comes: as a worker acknowledges a message to Redis, which is done with ZREM.
    """

    def __init__(self, broker_url):
        super().__init__()
        self.went_down, self.is_back = threading.Event(), threading.Event()
        broker = urlsplit(broker_url)
        self._broker = broker.hostname, broker.port
        self._server = self.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.callback(self._server.shutdown, socket.SHUT_RDWR)
        own = f"127.0.0.1:{self._server.getsockname()[1]}"
        self.url = broker_url.replace(broker.netloc.rpartition("@")[2], own)
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                client = self.enter_context(self._server.accept()[0])
                if self.went_down.is_set() and not self.is_back.is_set():
                    client.close()
                else:
                    threading.Thread(target=self._pass_on, args=[client], daemon=True).start()

    def _pass_on(self, client):
        is_over = (lambda: False) if self.is_back.is_set() else self.went_down.is_set
        with suppress(OSError, ValueError), socket.create_connection(self._broker) as broker:
            other_end = {client: broker, broker: client}
            while not is_over():
                for end in select.select(other_end, [], [], 0.05)[0]:
                    if b"ZREM" in (data := end.recv(65536)):
                        self.went_down.set()
                    if is_over() or not data:
                        return
                    other_end[end].sendall(data)


@pytest.mark.parametrize("broker", BROKERS)
def test_a_worker_connects_again_when_its_broker_falls_silent(deploy, broker):
    service = deploy(broker)
    wake = publisher(Settings(**service.settings))
    names = [f"{service.settings['queue_prefix']}.{queue}" for queue in Queue]

    def waiting():
        with kombu.Connection(BROKERS[broker]) as connection:
            declare = connection.default_channel.queue_declare
            return [declare(name, durable=True, auto_delete=False).message_count for name in names]

    with Relay(BROKERS[broker]) as relay:
        service.settings["broker_url"] = relay.url
        service.work()
        wake(Queue.ECG)
        relay.went_down.wait(1)
        relay.went_down.set()
        time.sleep(BROKER_CHECK_S + 2)  # An acknowledgement would fail meanwhile.
        for queue in Queue:
            wake(queue)
        eventually(lambda: all(waiting()))
        relay.is_back.set()
        eventually(lambda: not any(waiting()), 40)
        service.kill()
