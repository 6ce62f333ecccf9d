"""Where the accuracy benchmark finds its data, and keeps what is slow to compute."""

import hashlib
import os
import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from networks import ROOT
from real_inputs import Array

BUILD = Path(os.environ.get("QFUSE_BUILD", "build"))

T = TypeVar("T")
Runner = Callable[[Sequence[Array]], list[Array]]
"""From a model's inputs to its outputs, both in the file's order."""


@dataclass(frozen=True)
class Store:
    cache: Path = BUILD / "accuracy"
    exports: Path = BUILD / "networks"
    data: Path = ROOT.parent / "shared" / "data"
    threads: int = 1

    def file(self, name: str, write: Callable[[Path], object]) -> Path:
        """A file in the cache, which `write` makes unless it is there."""
        path = self.cache / name
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            write(draft := path.with_name(f"draft{os.getpid()}.{path.name}"))
            draft.replace(path)
        return path

    def value(self, name: str, compute: Callable[[], T]) -> T:
        result: T = pickle.loads(self.file(name, lambda path: path.write_bytes(pickle.dumps(compute()))).read_bytes())
        return result

    def onnxruntime(self, model: Path) -> Runner:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self.threads
        options.log_severity_level = 4
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        names = [value.name for value in session.get_inputs()]
        return lambda inputs: list(session.run(None, dict(zip(names, inputs, strict=True))))


def digest(*parts: Any) -> str:
    """Of bytes and arrays."""
    key = hashlib.sha256()
    for part in parts:
        key.update(part if isinstance(part, bytes) else part.tobytes())
    return key.hexdigest()[:12]
