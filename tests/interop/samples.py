"""The networks that these tests read, and ways to compare them and to make others."""

import contextlib
import dataclasses
import http.server
import pickle
import sys
import threading
import types
from pathlib import Path
from unittest import mock

import numpy as np

from stylegan.io import trees

HERE = Path(__file__).parent
RUN = HERE.parent / "fixtures" / "format1" / "run"
CHECKPOINT = RUN / "checkpoints" / "ckpt_7.pickle"
SAFETENSORS = HERE.parent / "fixtures" / "safetensors1" / "generator.safetensors"
ORBAX = HERE.parent / "fixtures" / "orbax1" / "state"
NVIDIA = HERE / "nvidia_rgb32.pkl"
EMA = ["architecture", "dataset", "params_ema_G", "w_avg", "noise_const"]


def assert_identical(actual, expected, path=""):
    """The same containers, keys in the same order, dtypes and bits."""
    assert type(actual) is type(expected), path
    if isinstance(expected, dict | list | tuple):
        assert list(trees.children(actual)) == list(trees.children(expected)), path
        for key, child in trees.children(expected).items():
            assert_identical(actual[key], child, f"{path}/{key}")
    elif isinstance(expected, np.ndarray):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), path
        assert actual.tobytes() == expected.tobytes(), path
    else:
        assert repr(actual) == repr(expected), path


def flipped(content, position):
    return content[:position] + bytes([content[position] ^ 1]) + content[position + 1 :]


@dataclasses.dataclass
class Call:
    """What a pickle asks for, not carried out: a global by its dotted name, and the arguments."""

    name: str
    arguments: tuple


def load_calls(path):
    """An NVIDIA pickle with a Call for each module and tensor."""

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            if module.startswith("torch"):
                return lambda *arguments: Call(f"{module}.{name}", arguments)
            return super().find_class(module, name)

    with path.open("rb") as file:
        return Recorder(file).load()


def dump_calls(value, path, protocol=4):
    """Pickle each Call under its name, though no module of that name is installed."""

    def global_named(dotted):
        module, _, name = dotted.rpartition(".")
        parts = module.split(".")
        for parent in (".".join(parts[: count + 1]) for count in range(len(parts))):
            sys.modules.setdefault(parent, types.ModuleType(parent))
        if not hasattr(sys.modules[module], name):
            setattr(sys.modules[module], name, type(name, (), {"__module__": module}))
        return getattr(sys.modules[module], name)

    class Writer(pickle.Pickler):
        def reducer_override(self, value):
            return (global_named(value.name), value.arguments) if isinstance(value, Call) else NotImplemented

    with mock.patch.dict(sys.modules), path.open("wb") as file:
        Writer(file, protocol).dump(value)
    return path


def attributes(module, path=""):
    """Those of a module that `load_calls` gave, or of one below it."""
    state = module.arguments[0]["state"]
    for name in filter(None, path.split(".")):
        state = state["_modules"][name].arguments[0]["state"]
    return state


@contextlib.contextmanager
def serving(handler):
    """A web server on loopback, with its address as `url`."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()
