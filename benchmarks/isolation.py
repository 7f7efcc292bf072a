"""Runs part of a suite in Linux namespaces, where it can neither reach nor change any network.

It has loopback, an empty `/run` and processes of its own. However it ends, the kernel removes the
namespaces with all their links, mounts and processes.
"""

import json
import os
import pkgutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

import psutil

from tests.support.deployment import ServerMissingError
from tests.support.servers import program

Row = list[str]

_NAMESPACES = "--net", "--mount", "--pid", "--mount-proc", "--kill-child"
# `/run` has the sockets of the machine's servers, and the names that `ip netns` gives.
_SET_UP = 'mount -t tmpfs none /run && ip link set lo up && exec "$@"'


def isolated(suite: Callable[..., Iterable[Row]], *arguments: object) -> list[Row]:
    """Return the rows of `suite(folder, *arguments)`, with a temporary folder and strings."""
    if os.getuid():
        raise ServerMissingError("needs root, to make network namespaces")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)  # The servers do not run as root.
        shell = program("unshare"), *_NAMESPACES, "sh", "-c", _SET_UP, "sh"
        call = f"{suite.__module__}:{suite.__name__}", folder, *map(str, arguments)
        environment = os.environ | {"TMPDIR": folder}
        subprocess.run([*shell, sys.executable, "-m", __name__, *call], env=environment, check=True)
        return json.loads(Path(folder, "rows.json").read_text())


def check_isolated() -> None:
    links = {name for name, link in psutil.net_if_stats().items() if link.isup}
    if os.getpid() != 1 or links != {"lo"}:
        raise RuntimeError("This must run under `isolated`, away from the machine's network")


if __name__ == "__main__":
    check_isolated()
    name, folder, *arguments = sys.argv[1:]
    rows = list(pkgutil.resolve_name(name)(Path(folder), *arguments))
    Path(folder, "rows.json").write_text(json.dumps(rows))
