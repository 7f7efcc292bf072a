"""The model files an analysis needs, as bytes that can be stored by hash and run again later."""

import hashlib
import os
import threading
from collections.abc import Mapping
from functools import cache, cached_property
from pathlib import Path
from types import MappingProxyType
from typing import Any

import msgspec
from numpy.typing import NDArray

_SUFFIXES = (".onnx", ".json")


class ModelError(LookupError):
    """A model set lacks a file, or its model was trained on other features than the code makes."""


class ModelSet:
    """ONNX graphs and their JSON settings, by file name. Threads may share one."""

    def __init__(self, files: Mapping[str, bytes]) -> None:
        self.files: Mapping[str, bytes] = MappingProxyType(dict(files))
        self._sessions: dict[str, Any] = {}
        self._settings: dict[str, Any] = {}
        self._lock = threading.Lock()

    @classmethod
    def from_folder(cls, folder: Path) -> "ModelSet":
        """Read the ONNX and JSON files in a folder."""
        paths = (path for path in folder.iterdir() if path.suffix in _SUFFIXES)
        return cls({path.name: path.read_bytes() for path in paths})

    @cached_property
    def digest(self) -> str:
        """SHA-256 over every name and content, in hex."""
        digest = hashlib.sha256()
        for name, content in sorted(self.files.items()):
            digest.update(f"{name}\0{len(content)}\0".encode() + content)
        return digest.hexdigest()

    def with_files(self, files: Mapping[str, bytes]) -> "ModelSet":
        """Return this set with these files added or replaced."""
        return self.changed_to({**self.files, **files})

    def with_models(self, files: Mapping[str, bytes]) -> "ModelSet":
        """Return this set with whole models replaced, dropping the old files of the same name."""
        names = set(map(model_of, files))
        kept = {
            file: content for file, content in self.files.items() if model_of(file) not in names
        }
        return self.changed_to({**kept, **files})

    def changed_to(self, files: Mapping[str, bytes]) -> "ModelSet":
        """Return a set of these files, which reuses the loaded sessions of unchanged ones."""
        same = {file: content for file, content in self.files.items() if files.get(file) == content}
        changed = ModelSet({**files, **same})
        with self._lock:
            changed._sessions = {f: session for f, session in self._sessions.items() if f in same}
        return changed

    def settings(self, name: str) -> Any:
        """Return a parsed JSON file. Callers share it, and must not change it."""
        if name not in self._settings:
            self._settings[name] = msgspec.json.decode(self._content(name))
        return self._settings[name]

    def run(self, name: str, inputs: Mapping[str, NDArray[Any]]) -> list[NDArray[Any]]:
        """Run an ONNX file and return its outputs in order."""
        with self._lock:
            if name not in self._sessions:
                self._sessions[name] = _open_session(self._content(name))
        outputs: list[NDArray[Any]] = self._sessions[name].run(None, inputs)
        return outputs

    def _content(self, name: str) -> bytes:
        if name not in self.files:
            raise ModelError(f"The model set has no {name}. `ecg-cds train` makes it.")
        return self.files[name]


def model_of(file: str) -> str:
    """Name the model that a file belongs to."""
    return file.partition(".")[0]


@cache
def shipped() -> ModelSet:
    """Return the models that come with the package."""
    return ModelSet.from_folder(Path(__file__).parent)


def _open_session(graph: bytes) -> Any:
    onnxruntime = _runtime()
    options = onnxruntime.SessionOptions()
    # A thread pool does not survive a fork: a worker's child would wait on it forever.
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    # Otherwise each session would keep the most memory that it has ever needed.
    options.add_session_config_entry("session.use_env_allocators", "1")
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


@cache
def _runtime() -> Any:
    """Import ONNX Runtime, and give it one pool of memory for all the sessions."""
    # The runtime reads this once, when it is imported.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime as ort

    pool = ort.OrtMemoryInfo(
        "Cpu", ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, ort.OrtMemType.DEFAULT
    )
    ort.create_and_register_allocator(pool, ort.OrtArenaCfg({}))
    return ort
