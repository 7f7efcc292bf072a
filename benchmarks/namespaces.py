"""Several hosts on one Linux machine, each with a network namespace and a disk of its own.

Everything happens inside the namespaces of `benchmarks.isolation`, and ends with them.
"""

import subprocess
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.isolation import check_isolated
from tests.support.servers import program

SUBNET = "10.77.0.0/24"
_BRIDGE = "switch"
# Leaves the working folder, at its usual path, as the only one in its parent, and runs a command.
_HIDE_OTHER_DISKS = """set -e
mount -t tmpfs -o mode=755 none "${PWD%/*}" && mkdir "$PWD"
mount --no-canonicalize --bind . "$PWD" && cd "$PWD"
mount -t tmpfs none /dev/shm
export HOME="$PWD" TMPDIR="$PWD/tmp"
exec "$@"
"""


class Host:
    """A host on the switch. `prefix` runs a command on it, if started in its `folder`."""

    def __init__(self, folder: Path, number: int) -> None:
        self.name, self.folder = folder.name, folder
        self.address, self.mac = _addresses(number)
        self._namespace = f"ecg-cds-{self.name}-{uuid.uuid4().hex[:8]}"
        self.prefix = ("ip", "netns", "exec", self._namespace, "sh", "-c", _HIDE_OTHER_DISKS, "sh")
        (folder / "tmp").mkdir(parents=True)
        (folder / "tmp").chmod(0o1777)
        self._boot()
        self.plug_in()

    def plug_in(self) -> None:
        _ip(f"link set {self.name} master {_BRIDGE}")

    def unplug(self) -> None:
        """Drop every frame to and from the host. Neither end gets an error."""
        _ip(f"link set {self.name} nomaster")

    def reboot(self) -> None:
        """Forget every connection, as after a power cut. The host is then unplugged."""
        _ip(f"link delete {self.name}", f"netns delete {self._namespace}")
        self._boot()

    def _boot(self) -> None:
        peer = f"name eth0 address {self.mac} netns {self._namespace}"
        _ip(f"netns add {self._namespace}", f"link add name {self.name} up type veth peer {peer}")
        _ip(*_configuration("eth0", self.address), namespace=self._namespace)


class Network:
    """A switch, to which the calling process is connected too. It must be `isolated`."""

    def __init__(self, folder: Path) -> None:
        check_isolated()
        address, mac = _addresses(1)
        _ip(f"link add name {_BRIDGE} address {mac} type bridge", *_configuration(_BRIDGE, address))
        self._folder, self._count = folder, 1

    def add_host(self, name: str) -> Host:
        self._count += 1
        return Host(self._folder / name, self._count)


@contextmanager
def unplugged(*hosts: Host) -> Iterator[None]:
    for host in hosts:
        host.unplug()
    yield
    for host in hosts:
        host.plug_in()


def _addresses(number: int) -> tuple[str, str]:
    return SUBNET.replace("0/24", str(number)), f"02:00:00:00:00:{number:02x}"


def _configuration(link: str, address: str) -> list[str]:
    """Neighbours are fixed, since a failed ARP request would tell a sender that a host is gone."""
    others = (each for each in map(_addresses, range(1, 16)) if each[0] != address)
    return [
        "link set lo up",
        f"link set {link} up",
        f"address add {address}/24 dev {link}",
        *(f"neighbour add {other} lladdr {mac} dev {link}" for other, mac in others),
    ]


def _ip(*commands: str, namespace: str | None = None) -> None:
    words = [program("ip"), *(["-netns", namespace] if namespace else []), "-batch", "-"]
    subprocess.run(words, input="\n".join(commands), text=True, check=True)
