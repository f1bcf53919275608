"""The networks that these tests read, and ways to compare them and to make others."""

import contextlib
import dataclasses
import http.server
import pickle
import re
import sys
import threading
import types
from pathlib import Path
from unittest import mock

import jax
import numpy as np

from stylegan.checkpoint import Checkpointer
from stylegan.interop import layout, reading
from stylegan.io import trees
from stylegan.networks.compute import Compute
from stylegan.networks.discriminator import Discriminator
from stylegan.networks.generator import Generator

HERE = Path(__file__).parent
RUN = HERE.parent / "fixtures" / "format1" / "run"
CHECKPOINT = RUN / "checkpoints" / "ckpt_7.pickle"
SAFETENSORS = HERE.parent / "fixtures" / "safetensors1" / "generator.safetensors"
ORBAX = HERE.parent / "fixtures" / "orbax1" / "state"
NVIDIA = HERE / "nvidia_rgb32.pkl"
TENSORFLOW, TENSORFLOW_ADA = HERE / "tensorflow_stylegan2.pkl", HERE / "tensorflow_ada_conditional.pkl"
ROSINALITY, ROSINALITY_CONVERTED = HERE / "rosinality_trainer.pt", HERE / "rosinality_converter.pt"
FLAXMODELS, FEW_SHOT = HERE / "flaxmodels_trainer.pickle", HERE / "flaxmodels_few_shot.pickle"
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


def shapes_in(tree):
    return {path: leaf.shape for path, leaf in trees.leaves(tree)}


def our_shapes(architecture):
    """Those of the generator's and the discriminator's parameters, as Flax makes them."""
    compute, key = Compute.for_device("float32"), jax.random.key(0)
    z, labels = np.zeros((4, architecture.z_dim), "f4"), np.zeros((4, architecture.label_dim), "f4")
    noise = [np.zeros((1, *shape), "f4") for shape in architecture.noise_shapes]

    def initial():
        images, generator = Generator(architecture, compute).init_with_output(key, z, labels, noise)
        return generator["params"], Discriminator(architecture, compute, 4).init(key, images, labels)["params"]

    return [shapes_in(network) for network in jax.eval_shape(initial)]


def random_network(folder, architecture, discriminator=True):
    """A checkpoint in which no bias or noise strength is zero, and whose images are seldom saturated."""
    rng = np.random.default_rng(0)

    def draw(path, shape):
        scale = 100 if path.startswith("mapping/fc") else 0.15 if re.search("torgb/(weight|bias)", path) else 1
        return np.asarray(scale * rng.standard_normal(shape, np.float32))

    def drawn(shapes):
        return reading.nested({path: draw(path, shape) for path, shape in shapes.items()})

    entries = {
        "architecture": dataclasses.asdict(architecture),
        "dataset": {"class_names": list("abcdefgh"[: architecture.label_dim])},
        "params_ema_G": drawn(layout.generator_shapes(architecture)),
        "w_avg": draw("", architecture.w_dim),
        "noise_const": [draw("", (1, *shape)) for shape in architecture.noise_shapes],
    }
    if discriminator:
        entries["state_G"] = {"params": drawn(layout.generator_shapes(architecture))}
        entries["state_D"] = {"params": drawn(layout.discriminator_shapes(architecture))}
    with Checkpointer(folder) as checkpointer:
        return checkpointer.save(1, entries, required=True)


def by_path(tree):
    """For comparing weights, whose order means nothing."""
    return dict(sorted(trees.leaves(tree)))


def one_hot(seeds, classes):
    return np.eye(classes, dtype=np.float32)[np.array(seeds) % classes] if classes else np.zeros((len(seeds), 0), "f4")


def onnx_pixels(path, seeds, psi):
    """What onnxruntime draws, with the latents and classes that `stylegan generate` gives these seeds."""
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(path)
    widths = {each.name: each.shape[-1] for each in session.get_inputs()}
    inputs = {"z": np.float32([np.random.RandomState(seed).randn(widths["z"]) for seed in seeds])}
    if "labels" in widths:
        inputs["labels"] = one_hot(seeds, widths["labels"])
    (images,) = session.run(["images"], inputs | {"psi": np.float32([psi])})
    return np.clip(images * 127.5 + 128, 0, 255).astype(int)


def flipped(content, position):
    return content[:position] + bytes([content[position] ^ 1]) + content[position + 1 :]


@dataclasses.dataclass
class Call:
    """What a pickle asks for, not carried out: a global by its dotted name, and the arguments."""

    name: str
    arguments: tuple
    state: object = None


def load_calls(path):
    """An NVIDIA pickle with a Call for each module and tensor."""

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            if module.startswith("torch"):
                return lambda *arguments: Call(f"{module}.{name}", arguments)
            return super().find_class(module, name)

    with path.open("rb") as file:
        return Recorder(file).load()


def load_objects(path):
    """A pickle of TensorFlow or flaxmodels, with a Call for each object of their classes."""

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            if module not in ("dnnlib.tflib.network", "training_utils"):
                return super().find_class(module, name)

            def keep(call, state=None):
                Call.__init__(call, f"{module}.{name}", (), state)

            return type(name, (Call,), {"__init__": keep, "__setstate__": keep})

    with path.open("rb") as file:
        return Recorder(file).load()


def dump_calls(value, path, protocol=4, pickler=pickle.Pickler):
    """Pickle each Call under its name, though no module of that name is installed."""

    def global_named(dotted):
        module, _, name = dotted.rpartition(".")
        parts = module.split(".")
        for parent in (".".join(parts[: count + 1]) for count in range(len(parts))):
            sys.modules.setdefault(parent, types.ModuleType(parent))
        if not hasattr(sys.modules[module], name):
            setattr(sys.modules[module], name, type(name, (), {"__module__": module}))
        return getattr(sys.modules[module], name)

    class Writer(pickler):
        def reducer_override(self, value):
            if not isinstance(value, Call):
                return NotImplemented
            return global_named(value.name), value.arguments, value.state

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
