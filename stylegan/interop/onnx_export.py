"""Exporting the averaged generator as an ONNX graph of common operators, in float32 and with its stored noise.

The graph follows `networks/generator.py`, with channels first. Its weights keep this package's names, and are stored
without the equalised learning rate's gain, so the file can be read back.
"""

import dataclasses
import io
import json
import math
from types import ModuleType
from typing import Any

import numpy as np

from stylegan.errors import InputError
from stylegan.interop import writing
from stylegan.interop.layout import (
    CHW,
    LOW_PASS,
    MAPPING_MULTIPLIER,
    OIHW,
    Variable,
    buffer_shapes,
    generator_shapes,
    torch_axes,
)
from stylegan.interop.network import select
from stylegan.interop.reading import Unsupported, Weights, nested
from stylegan.interop.unpickling import explaining_faults
from stylegan.io.trees import Selection
from stylegan.networks.architecture import Architecture

_OPSET, _IR_VERSION = 17, 8
_MOST_BYTES = 2**31 - 2**24  # Protocol Buffers end at 2 GiB.
_DESCRIPTIONS = "architecture", "dataset"
_IOHW = 2, 3, 0, 1


def begins_onnx(start: bytes) -> bool:
    """Whether a file's first bytes look like an ONNX model, which opens with its IR version and producer name."""
    return start[0:3:2] == b"\x08\x12"


def encode(entries: dict[str, Any]) -> bytes:
    onnx = _onnx()
    architecture = Architecture(**entries["architecture"])
    weights = writing.in_layout(writing.averaged_generator(entries), _variable)
    if sum(array.nbytes for array in weights.values()) > _MOST_BYTES:
        raise Unsupported("has over 2 GB of weights, which is more than one file holds")
    graph = _Graph(architecture, weights)
    graph.add("Transpose", graph.synthesis(graph.mapping()), perm=[0, 2, 3, 1], output="images")

    def declared(name: str, *shape: int | str) -> Any:
        return onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)

    inputs = [declared("z", "N", architecture.z_dim), declared("psi", 1)]
    if architecture.label_dim:
        inputs.append(declared("labels", "N", architecture.label_dim))
    images = declared("images", "N", architecture.height, architecture.width, architecture.channels)
    constants = [onnx.numpy_helper.from_array(array, name) for name, array in graph.constants.items()]
    model = onnx.helper.make_model(
        onnx.helper.make_graph(graph.nodes, "generator", inputs, [images], constants),
        ir_version=_IR_VERSION,
        opset_imports=[onnx.helper.make_opsetid("", _OPSET)],
        producer_name=writing.MARK,
    )
    onnx.helper.set_model_props(model, {name: json.dumps(entries[name]) for name in _DESCRIPTIONS})
    return model.SerializeToString()


class OnnxExport:
    kind = "ONNX export"
    version: int | None = None

    def __init__(self, file: io.BufferedIOBase, location: str) -> None:
        self.location, self.size = location, file.seek(0, io.SEEK_END)
        with explaining_faults(location, "an ONNX export"):
            described, initializers = _parsed(file)
            self.tree: dict[str, Any] = {name: json.loads(described[name]) for name in _DESCRIPTIONS}
            architecture = Architecture(**self.tree["architecture"])
            if architecture.mapping_layers > len(initializers):
                raise ValueError("it lacks layers of its mapping")
            shapes = generator_shapes(architecture) | buffer_shapes(architecture)
            stored = Weights({name: array for name, array in initializers.items() if name in shapes}, _variable)
            arrays = nested({path: each.load() for path, each in stored.converted(shapes).items()})
        w_avg, noise = arrays.pop("w_avg"), arrays.pop("noise_const").values()
        self.tree |= {"params_ema_G": arrays, "w_avg": w_avg, "noise_const": [each[None] for each in noise]}
        self.tree["config"] = {"train": {"precision": "float32"}}

    def read(self, selection: Selection) -> dict[str, Any]:
        return select(self.tree, selection, lambda leaf: leaf)

    def verify(self) -> bool:
        return False


def _parsed(file: io.BufferedIOBase) -> tuple[dict[str, str], writing.Arrays]:
    """Read an ONNX model's metadata and float32 constants.

    This avoids `numpy_helper`, which would open any external file that a tensor names.
    """
    file.seek(0)
    model = _onnx().load_model_from_string(file.read())
    floats = (each for each in model.graph.initializer if each.data_type == each.FLOAT)
    arrays = {each.name: np.frombuffer(each.raw_data, "<f4").reshape(each.dims) for each in floats}
    return {each.key: each.value for each in model.metadata_props}, arrays


def _onnx() -> ModuleType:
    try:
        import onnx
    except ImportError as error:
        raise InputError('ONNX files need the onnx package: pip install "stylegan2-flax[onnx]".') from error
    return onnx


def _variable(path: str) -> Variable:
    """The name and axis order under which the ONNX graph stores our array at `path`."""
    if path.endswith("/const"):
        return Variable(path, CHW, extra_axes=(0,))
    if torch_axes(path) == OIHW:
        return Variable(path, _IOHW if path.endswith("conv0/weight") else OIHW)
    is_convolution_bias = path.startswith("synthesis") and path.endswith("/bias") and "affine" not in path
    return Variable(path, extra_axes=(1, 2) if is_convolution_bias else ())


@dataclasses.dataclass
class _Graph:
    """Builds the ONNX graph. Each method adds operators, and returns the name of its result."""

    architecture: Architecture
    constants: dict[str, np.ndarray]
    nodes: list[Any] = dataclasses.field(default_factory=list)

    def add(self, operator: str, *inputs: str | float | np.ndarray, output: str = "", **attributes: Any) -> str:
        output = output or f"{operator}{len(self.nodes)}"
        names = [each if isinstance(each, str) else f"{output}/{position}" for position, each in enumerate(inputs)]
        for name, value in zip(names, inputs, strict=True):
            if not isinstance(value, str):
                self.constants[name] = value if isinstance(value, np.ndarray) else np.array(value, np.float32)
        self.nodes.append(_onnx().helper.make_node(operator, names, [output], **attributes))
        return output

    def mapping(self) -> str:
        x = self._normalise("z")
        if self.architecture.label_dim:
            x = self.add("Concat", x, self._normalise(self._dense("mapping/embed", "labels")), axis=1)
        for layer in range(self.architecture.mapping_layers):
            x = self._activate(self._dense(f"mapping/fc{layer}", x, MAPPING_MULTIPLIER))
        return self.add("Add", "w_avg", self.add("Mul", "psi", self.add("Sub", x, "w_avg")))

    def synthesis(self, w: str) -> str:
        x = self._styled_conv("synthesis/b4/conv1", "synthesis/b4/const", w, noise=0)
        image = self._to_image("synthesis/b4/torgb", x, w)
        channels = self.architecture.channels
        for k, block in enumerate(self.architecture.blocks[1:]):
            x = self._styled_conv(f"synthesis/b{block}/conv0", x, w, noise=2 * k + 1, up=True)
            x = self._styled_conv(f"synthesis/b{block}/conv1", x, w, noise=2 * k + 2)
            image = self.add("ConvTranspose", image, _filter(channels), group=channels, strides=[2, 2], pads=[1] * 4)
            image = self.add("Add", image, self._to_image(f"synthesis/b{block}/torgb", x, w))
        return image

    def _styled_conv(self, path: str, x: str, w: str, noise: int, up: bool = False) -> str:
        weight, style = f"{path}/weight", self._dense(f"{path}/affine", w)
        energy = np.square(self.constants[weight]).sum(axis=(2, 3))
        variance = self.add("MatMul", self.add("Mul", style, style), energy if up else energy.T)
        x = self.add("Mul", x, self._over_pixels(style))
        if up:
            features = energy.shape[1]
            x = self.add("ConvTranspose", x, weight, strides=[2, 2])
            x = self.add("Conv", x, _filter(features), group=features, pads=[1] * 4)
        else:
            x = self.add("Conv", x, weight, pads=[1] * 4)
        x = self.add("Div", x, self._over_pixels(self.add("Sqrt", self.add("Add", variance, 1e-8))))
        x = self.add("Add", x, self.add("Mul", f"noise_const/{noise}", f"{path}/noise_strength"))
        return self._limit(self._activate(self.add("Add", x, f"{path}/bias")))

    def _to_image(self, path: str, x: str, w: str) -> str:
        inputs = self.constants[f"{path}/weight"].shape[1]
        style = self.add("Div", self._dense(f"{path}/affine", w), math.sqrt(inputs))
        x = self.add("Conv", self.add("Mul", x, self._over_pixels(style)), f"{path}/weight")
        return self._limit(self.add("Add", x, f"{path}/bias"))

    def _dense(self, path: str, x: str, multiplier: float = 1.0) -> str:
        gain = multiplier / math.sqrt(len(self.constants[f"{path}/weight"]))
        return self.add("Gemm", x, f"{path}/weight", f"{path}/bias", alpha=gain, beta=multiplier)

    def _normalise(self, x: str) -> str:
        mean_square = self.add("ReduceMean", self.add("Mul", x, x), axes=[1])
        return self.add("Div", x, self.add("Sqrt", self.add("Add", mean_square, 1e-8)))

    def _activate(self, x: str) -> str:
        return self.add("Mul", self.add("LeakyRelu", x, alpha=0.2), math.sqrt(2))

    def _limit(self, x: str) -> str:
        clamp = self.architecture.conv_clamp
        return x if clamp is None else self.add("Clip", x, -clamp, clamp)

    def _over_pixels(self, x: str) -> str:
        return self.add("Unsqueeze", x, np.array([2, 3], np.int64))


def _filter(channels: int) -> np.ndarray:
    """The resampling filter for each channel, with the gain that makes up for inserted zeros."""
    return np.tile(4 * LOW_PASS, (channels, 1, 1, 1))
