"""The least time in which an accelerator could run a compiled program, for compile_for.py.

A kernel takes at least as long as moving its operands and results through memory, and at least as long as its
multiplications at the peak rate. Real kernels are slower, and badly shaped convolutions far slower, so those are
counted as kinds of their own.
"""

import collections
import dataclasses
import math
import re
from typing import Any, NamedTuple


class Rates(NamedTuple):
    """What a GPU does in a second."""

    bytes: float
    operations: dict[str, float]  # by the kind of arithmetic


# What an H100 SXM reaches on a large copy and a large matrix product; for a T4 and a v5e, their makers' figures.
H100_RATES = Rates(3e12, {"half": 790e12, "tensorfloat32": 395e12, "float32": 60e12})
T4_RATES = Rates(320e9, {"half": 65e12, "float32": 8.1e12})
GPU_LAUNCH = 2e-6
V5E_BYTES, V5E_OPERATIONS = 819e9, 197e12

_INSTRUCTION = re.compile(r"^\s*(?:ROOT )?(%\S+) = (.+?) ([a-z-]+)\(([^)]*)\)(.*)$", re.MULTILINE)
_NO_KERNEL = {"bitcast", "constant", "get-tuple-element", "parameter", "tuple", "while"}


@dataclasses.dataclass(frozen=True)
class Cost:
    kernels: float = 0
    bytes: float = 0
    operations: float = 0
    seconds: float = 0

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(*map(sum, zip(dataclasses.astuple(self), dataclasses.astuple(other), strict=True)))

    def __truediv__(self, divisor: float) -> "Cost":
        return Cost(*(figure / divisor for figure in dataclasses.astuple(self)))


class Buffer(NamedTuple):
    bits: int
    shape: list[int]

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def gpu_costs(hlo: str, rates: Rates) -> dict[str, Cost]:
    """The cost of each kind of kernel in an optimised program. A loop, such as float16's retry, is counted once."""
    starts = "ENTRY", *re.findall(r" body=(%[\w.-]+)", hlo)
    computations = "\n".join(hlo.partition(f"\n{start} ")[2].partition("\n}\n")[0] for start in starts)
    values: dict[str, list[Buffer]] = {}
    costs: dict[str, Cost] = collections.defaultdict(Cost)
    for name, types, opcode, arguments, attributes in _INSTRUCTION.findall(computations):
        # A library call also returns its workspace.
        values[name] = results = _buffers(types)[: 1 if opcode == "custom-call" else None]
        if opcode in _NO_KERNEL:
            continue
        operands = [buffer for argument in re.findall(r"%[\w.-]+", arguments) for buffer in values[argument]]
        kind, operations = _work(opcode, attributes, operands, results[0])
        is_exact = "highest" in attributes.lower() or "tensorfloat32" not in rates.operations
        unit = "half" if results[0].bits < 32 else "float32" if is_exact else "tensorfloat32"
        if operations and unit == "float32":
            kind += ", no tensor cores"
        moved = sum(buffer.size * buffer.bits / 8 for buffer in operands + results)
        seconds = GPU_LAUNCH + max(moved / rates.bytes, operations / rates.operations[unit])
        costs[kind] += Cost(1, moved, operations, seconds)
    return costs


def tpu_costs(compiled: Any) -> dict[str, Cost]:
    """By the compiler's own count of the whole program."""
    analysis, entry = compiled.cost_analysis(), compiled.as_text().partition("\nENTRY")[2]
    moved, operations = analysis["bytes accessed"], analysis["flops"]
    kernels = len(re.findall(r" (?:fusion|convolution|copy|custom-call)\(", entry))
    return {"program": Cost(kernels, moved, operations, max(moved / V5E_BYTES, operations / V5E_OPERATIONS))}


def _buffers(types: str) -> list[Buffer]:
    arrays = re.findall(r"[a-z]+(\d*)\[([\d,]*)\]", types)
    return [Buffer(int(bits or 8), [int(side) for side in re.findall(r"\d+", shape)]) for bits, shape in arrays]


def _work(opcode: str, attributes: str, operands: list[Buffer], result: Buffer) -> tuple[str, int]:
    """A kernel's kind, and its multiplications and additions."""
    if summed := re.search(r'"lhs_contracting_dimensions":\[(.*?)\]', attributes):
        terms = math.prod(operands[0].shape[int(axis)] for axis in re.findall(r"\d+", summed[1]))
        return "matrix product", 2 * terms * result.size
    if opcode == "sort" or "RadixSort" in attributes:
        return "sort", 0
    if "__cudnn$conv" not in attributes:
        return "elementwise and other", 0

    if "BackwardFilter" in attributes:
        kernel, output = result, operands[1]
    else:
        kernel, output = operands[1], operands[0] if "BackwardInput" in attributes else result
    [layout] = re.findall(r"dim_labels=\w+_(\w+)->", attributes)
    outputs, inputs, *window = (kernel.shape[layout.index(axis)] for axis in "oi01")
    # The backbone's stem pads its edges unevenly, so XLA pads its input beforehand too, though with no zeros between.
    is_stem = window == [4, 4] and inputs <= 16
    if "feature_group_count" in attributes:
        kind = "depthwise convolution"
    elif max(window) > 7 or "rhs_dilate" in attributes:
        kind = "image-sized window"
    elif "Forward" in attributes and min(window) > 1 and not is_stem and not re.search("stride=|pad=", attributes):
        kind = "convolution over inserted zeros"
    else:
        kind = "convolution"
    return kind, 2 * output.size * kernel.size // outputs
