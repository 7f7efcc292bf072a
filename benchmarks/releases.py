"""Today's code and release 0.2.0, each ready to run in an environment of its own."""

import compileall
import subprocess
import sys
import tempfile
import venv
from dataclasses import dataclass
from pathlib import Path

import platformdirs

COMMIT = "36ac974"
REPOSITORY = Path(__file__).parents[1]


@dataclass(frozen=True)
class Release:
    """`python` starts its interpreter, and `library` is the module that has its `analyze`."""

    python: tuple[str, ...]
    library: str

    @property
    def command(self) -> tuple[str, ...]:
        return *self.python, "-m", "cds_service"


def todays() -> Release:
    # pip compiles the other release, and a cold start would be slower without that.
    for package in "cds_service", "inference", "knowledge", "migrations":
        compileall.compile_dir(REPOSITORY / package, quiet=1)
    return Release((sys.executable,), "inference.analysis")


def baseline() -> Release:
    """Install 0.2.0 from the repository's history into the user's cache, unless it is there."""
    folder = platformdirs.user_cache_path("ecg-cds") / COMMIT
    python, installed = folder / "bin/python", folder / "installed"
    if not installed.exists():
        venv.create(folder, clear=True, with_pip=True)
        with tempfile.TemporaryDirectory() as name:
            source = Path(name, "source.tar")
            subprocess.run(["git", "archive", "-o", source, COMMIT], cwd=REPOSITORY, check=True)
            subprocess.run([python, "-I", "-m", "pip", "install", "--quiet", source], check=True)
        installed.touch()
    # With -I, neither PYTHONPATH nor the working folder can bring in today's code.
    return Release((str(python), "-I"), "inference.rhythm.analysis")
