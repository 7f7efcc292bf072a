"""PostgreSQL, Redis and RabbitMQ servers of one's own, to stop and start at will."""

import os
import shutil
import signal
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import kombu
import kombu.exceptions
import psycopg

from tests.support.deployment import Processes, ServerMissingError, free_port

# Debian keeps these off the path, or wraps them in scripts that act on the system's own server.
_PLACES = [
    *sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True),
    "/usr/lib/rabbitmq/bin",
]
# PostgreSQL refuses to run as root.
_NOBODY = 65534
_ACCOUNT = {"user": _NOBODY, "group": _NOBODY, "extra_groups": []} if os.getuid() == 0 else {}


def program(name):
    if found := shutil.which(name, path=os.pathsep.join(map(str, [*_PLACES, os.environ["PATH"]]))):
        return found
    raise ServerMissingError(f"needs the program {name}")


class Server(Processes):
    """A server on loopback, or on a host of `benchmarks/namespaces.py`."""

    def __init__(self, folder, host=None):
        super().__init__(folder)
        if _ACCOUNT:
            os.chown(folder, _NOBODY, _NOBODY)
        self.host, self.port = host, free_port()
        self.address = host.address if host else "127.0.0.1"
        self.environment = {"PATH": os.environ["PATH"], "HOME": str(folder), "LANG": "C.UTF-8"}

    def spawn(self, name, *arguments):
        if not self.host:
            return self.launch(program(name), *arguments, **_ACCOUNT)
        as_nobody = "setpriv", f"--reuid={_NOBODY}", f"--regid={_NOBODY}", "--clear-groups"
        return self.launch(*self.host.prefix, *as_nobody, program(name), *arguments)

    def wait(self):
        self.wait_until(self.answers, self.processes[-1], 180)


class Postgres(Server):
    crash = signal.SIGQUIT

    @property
    def url(self):
        return f"postgresql://faults@{self.address}:{self.port}/postgres"

    def start(self):
        if not (self.folder / "data").exists():
            self.spawn("initdb", "-Ufaults", "-Atrust", "-EUTF8", "--no-sync", "data").wait()
            self.processes.clear()
            (self.folder / "data" / "pg_hba.conf").write_text("host all all samenet trust")
        # Without fsync a commit still survives a crash of the server, since the host stays up.
        address = "-h", self.address, "-p", self.port, "-k", ""
        self.spawn("postgres", "-D", "data", "--fsync=off", *address)

    def answers(self):
        with suppress(psycopg.OperationalError), psycopg.connect(self.url):
            return True


class Broker(Server):
    def answers(self):
        with suppress(kombu.exceptions.OperationalError), kombu.Connection(self.url) as connection:
            return connection.ensure_connection(max_retries=0)


class Redis(Broker):
    @property
    def url(self):
        return f"redis://{self.address}:{self.port}/0"

    def start(self):
        address = "--bind", self.address, "--port", self.port
        protected = "no" if self.host else "yes"  # It would refuse the other hosts.
        self.spawn("redis-server", *address, "--protected-mode", protected, "--save", "")


class RabbitMq(Broker):
    @property
    def url(self):
        return f"amqp://guest:guest@{self.address}:{self.port}//"

    def start(self):
        names = free_port()
        files = "CONF_ENV_FILE", "CONFIG_FILE", "ADVANCED_CONFIG_FILE", "ENABLED_PLUGINS_FILE"
        self.environment |= {
            **{f"RABBITMQ_{name}": str(self.folder / name.lower()) for name in files},
            "RABBITMQ_MNESIA_BASE": str(self.folder / "data"),
            "RABBITMQ_LOG_BASE": str(self.folder),
            "RABBITMQ_NODENAME": "faults@localhost",
            "RABBITMQ_NODE_IP_ADDRESS": self.address,
            "RABBITMQ_NODE_PORT": str(self.port),
            "RABBITMQ_DIST_PORT": str(free_port()),
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "-kernel inet_dist_use_interface {127,0,0,1}",
            "RABBITMQ_SERVER_START_ARGS": "-rabbit loopback_users []",
            "ERL_EPMD_PORT": str(names),
        }
        self.spawn("epmd", "-address", "127.0.0.1", "-port", names)
        self.spawn("rabbitmq-server")


BROKERS = {"redis": Redis, "rabbitmq": RabbitMq}


@contextmanager
def started(*kinds):
    with ExitStack() as stack:
        servers = []
        for kind in kinds:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            servers.append(server := kind(folder))
            stack.callback(server.kill)
            server.start()
        for server in servers:
            server.wait()
        yield servers
