"""Time saving and restoring a training state, beside a raw write and read, plain dill and Orbax.

    python benchmarks/checkpoint.py                            360 MB in 500 leaves
    python benchmarks/checkpoint.py --scale 10 --no-peers      3.6 GB in 5,000 leaves

The state is replicated on the default devices, as a trainer's is. Each round runs every case once, so that a disk's
moods fall on all of them alike. Reads come from the page cache, which leaves our own costs no slow disk to hide behind.
Memory and bytes read come from /proc, so this runs on Linux.
"""

import ctypes
import dataclasses
import gc
import os
import re
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import dill
import jax
import numpy as np
import tyro

from stylegan import parallel
from stylegan.checkpoint import Checkpointer, load_checkpoint, read_checkpoint

MB = 10**6
# An entry's share of the leaves. G and D each hold weights and Adam's two moments.
LEAVES = {"state_G": 213, "state_D": 216, "params_ema_G": 71}


@dataclasses.dataclass(frozen=True)
class Cost:
    seconds: float
    extra_memory: int
    bytes_read: int


def make_state(scale: int) -> dict[str, dict[str, np.ndarray]]:
    """360 MB times `scale`. As in StyleGAN2, a few 3×3×512×512 kernels hold most bytes, among many small leaves."""
    rng = np.random.default_rng(0)
    sizes = np.resize([3 * 3 * 512 * 512, 512, 512 * 512, 512, 512, 128 * 512, 1, 512, 512 * 3, 512, 512, 1, 512], 500)
    sizes = np.tile(np.maximum(sizes * (360 * MB / 4 / sizes.sum()), 1).astype(int), scale)
    arrays = (rng.random(size, np.float32) for size in sizes)
    return {name: {f"leaf{i}": next(arrays) for i in range(count * scale)} for name, count in LEAVES.items()}


def proc_number(file: str, key: str) -> int:
    match = re.search(rf"{key}:\s*(\d+)", Path("/proc/self", file).read_text())
    assert match
    return int(match[1])


def measure(action: Callable[[], Any], then: Callable[[], Any] = lambda: None) -> Cost:
    """The cost of `action`. Its peak memory includes that of `then`, which is not timed."""
    gc.collect()
    # A virtual machine is slow to touch memory that has lain idle, which would burden whichever case came first.
    np.ones(proc_number("status", "VmRSS") * 1024, np.uint8)
    ctypes.CDLL(None).malloc_trim(0)  # Memory that an earlier case freed would otherwise come free of charge.
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    memory, read, start = proc_number("status", "VmRSS"), proc_number("io", "rchar"), time.perf_counter()
    result = action()
    seconds = time.perf_counter() - start
    then()
    del result
    return Cost(seconds, (proc_number("status", "VmHWM") - memory) * 1024, proc_number("io", "rchar") - read)


def write_durably(path: Path, write: Callable[[Any], Any]) -> None:
    with path.open("wb") as file:
        write(file)
        file.flush()
        os.fsync(file.fileno())


def raw_cases(folder: Path, host: Any) -> Iterator[tuple[str, Cost]]:
    path = folder / "raw"
    yield "raw write", measure(lambda: write_durably(path, lambda file: file.writelines(jax.tree.leaves(host))))
    yield "raw read", measure(lambda: np.fromfile(path, np.uint8))


def our_cases(folder: Path, state: Any) -> Iterator[tuple[str, Cost]]:
    with Checkpointer(folder / "foreground", replicated=True, background=False) as checkpointer:
        yield "save", measure(lambda: checkpointer.save(1, state))
    path = folder / "foreground" / "ckpt_1.pickle"
    yield "verified restore", measure(lambda: load_checkpoint(path, replicate=False))
    yield "verified restore onto devices", measure(lambda: jax.block_until_ready(load_checkpoint(path)))
    yield "read the EMA", measure(lambda: read_checkpoint(path, only=["params_ema_G"]))
    with Checkpointer(folder / "background", replicated=True) as checkpointer:
        yield "background save blocks", measure(lambda: checkpointer.save(1, state), then=checkpointer.wait)


def peer_cases(folder: Path, host: Any) -> Iterator[tuple[str, Cost]]:
    import orbax.checkpoint as ocp

    path = folder / "dill"
    yield "dill write", measure(lambda: write_durably(path, lambda file: dill.dump(host, file)))
    with path.open("rb") as file:
        yield "dill read", measure(lambda: dill.load(file))
    with ocp.Checkpointer(ocp.StandardCheckpointHandler()) as orbax:
        yield "Orbax write", measure(lambda: orbax.save(folder / "orbax", host))
        yield "Orbax read", measure(lambda: orbax.restore(folder / "orbax", args=ocp.args.StandardRestore(host)))


def report(costs: dict[str, list[Cost]], size: int, ema_size: int) -> None:
    seconds = {name: statistics.median(cost.seconds for cost in each) for name, each in costs.items()}
    print("| Case | Median s | Range s | × raw | Extra memory, × state |\n|---|---|---|---|---|")
    for name, each in costs.items():
        raw = seconds["raw read" if "read" in name or "restore" in name else "raw write"]
        times, memory = [cost.seconds for cost in each], max(cost.extra_memory for cost in each)
        spread = f"{min(times):.3f}–{max(times):.3f}"
        print(f"| {name} | {seconds[name]:.3f} | {spread} | {seconds[name] / raw:.2f} | {memory / size:.2f} |")
    share_read = max(cost.bytes_read for cost in costs["read the EMA"]) / size
    print(f"\nThe EMA is {ema_size / size:.1%} of the state, and reading it read {share_read:.1%}.")


def main(scale: int = 1, rounds: int = 7, peers: bool = True, directory: Path | None = None) -> None:
    """Print a table of times and memory.

    Args:
        scale: The state is this many times 360 MB and 500 leaves.
        rounds: How often each case is run.
        peers: Whether to time dill and Orbax too.
        directory: A folder on the disk to measure. By default, the temporary folder.
    """
    host = make_state(scale)
    state = jax.block_until_ready(parallel.replicate(host))
    leaves = jax.tree.leaves(host)
    size = sum(leaf.nbytes for leaf in leaves)
    print(f"{size / MB:,.0f} MB in {len(leaves):,} leaves, on {jax.local_device_count()} × {jax.default_backend()}\n")

    costs: dict[str, list[Cost]] = {}
    for _ in range(rounds):
        for cases, tree in [(raw_cases, host), (our_cases, state), *([(peer_cases, host)] if peers else [])]:
            folder = Path(tempfile.mkdtemp(dir=directory)).absolute()
            try:
                for name, cost in cases(folder, tree):
                    costs.setdefault(name, []).append(cost)
            finally:
                shutil.rmtree(folder)
                os.sync()
    report(costs, size, ema_size=sum(leaf.nbytes for leaf in host["params_ema_G"].values()))


if __name__ == "__main__":
    tyro.cli(main)
