"""Measure the data loader: its speed beside NVIDIA's, and how its start-up grows with the number of files.

    python benchmarks/loader.py speed [--peer DIR --peer-python EXE]
    python benchmarks/loader.py scaling [--copies 1 10]

DIR is your own checkout of stylegan2-ada-pytorch, and EXE an interpreter that has torch. Each figure comes from a new
process that runs one function of this file, so imports are inside the functions: neither side has the other's packages.
"""

import argparse
import gzip
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

BATCH = 32
PEER_WORKERS = (0, 2, 3)  # NVIDIA's trainer uses 3.


def in_new_process(function: Callable[..., Any], *arguments: Any, python: str = sys.executable) -> Any:
    command = [python, "-B", __file__, "call", function.__name__, json.dumps(arguments)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def images_per_second(stream: Iterator[Any], count: int, seconds: float) -> float:
    """The median of three windows, after one epoch to warm the caches."""
    for _ in range(count // BATCH + 1):
        next(stream)
    rates = []
    for _ in range(3):
        start, images = time.perf_counter(), 0
        while time.perf_counter() - start < seconds:
            images += len(next(stream)[0])
        rates.append(images / (time.perf_counter() - start))
    return statistics.median(rates)


def our_speed(path: str, seconds: float) -> float:
    from stylegan.config.data import DataConfig
    from stylegan.data import batches, open_dataset

    dataset = open_dataset(DataConfig(path=path))
    with batches(dataset, seed=0, start=0, batch=BATCH, mirror=True) as stream:
        return images_per_second(stream, len(dataset), seconds)


def peer_speed(path: str, seconds: float, checkout: str, workers: int) -> float:
    sys.path.insert(0, checkout)
    from torch.utils.data import DataLoader, RandomSampler
    from training.dataset import ImageFolderDataset

    dataset = ImageFolderDataset(path, use_labels=True, xflip=True)
    # The peer's own endless sampler does not run on a current torch.
    sampler = RandomSampler(dataset, replacement=True, num_samples=10**9)
    context = "spawn" if workers else None  # As in its trainer: forked workers would share one open zip.
    loader = DataLoader(dataset, BATCH, sampler=sampler, num_workers=workers, multiprocessing_context=context)
    return images_per_second(iter(loader), len(dataset) // 2, seconds)


def speed(options: argparse.Namespace, scratch: Path) -> None:
    from stylegan.cli.prepare import prepare

    path = str(scratch / "data.zip")
    prepare(options.source, path, resolution="256", channels=3)
    ours = in_new_process(our_speed, path, options.seconds)
    print(f"stylegan.data: {ours:,.0f} images/s")
    if options.peer:
        rates = []
        for workers in PEER_WORKERS:
            arguments = path, options.seconds, options.peer, workers
            rates.append(in_new_process(peer_speed, *arguments, python=options.peer_python))
            print(f"NVIDIA, {workers} workers: {rates[-1]:,.0f} images/s")
        print(f"Ratio to NVIDIA's best: {ours / max(rates):.1f}")


def write_fashion_mnist(idx_folder: str, folder: str, copies: int) -> None:
    """PNGs in class folders. Each copy differs in a corner pixel, or the cache would decode only the first."""
    import numpy as np
    from PIL import Image

    def read(kind: str, header_bytes: int) -> np.ndarray:
        files = [Path(idx_folder) / f"{split}-{kind}-ubyte.gz" for split in ("train", "t10k")]
        return np.concatenate([np.frombuffer(gzip.decompress(f.read_bytes())[header_bytes:], np.uint8) for f in files])

    images, labels = read("images-idx3", 16).reshape(-1, 28, 28), read("labels-idx1", 8)
    for label in set(labels.tolist()):
        Path(folder, str(label)).mkdir(parents=True)
    for copy in range(copies):
        images[:, 0, 0] = copy
        for index, (image, label) in enumerate(zip(images, labels, strict=True)):
            Image.fromarray(image).save(f"{folder}/{label}/{copy}-{index}.png", compress_level=1)


def start_up(path: str, resolution: int) -> tuple[int, float, float, int]:
    """Seconds to the first batch, and peak memory once 50,000 random images have been read as well."""
    from stylegan.config.data import DataConfig
    from stylegan.data import batches, open_dataset

    start = time.perf_counter()
    dataset = open_dataset(DataConfig(path=path, resolution=resolution))
    with batches(dataset, seed=0, start=10**9, batch=BATCH, mirror=False) as stream:
        next(stream)
        seconds, cpu_seconds = time.perf_counter() - start, time.process_time()
        for _ in range(50_000 // BATCH):
            next(stream)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return len(dataset), seconds, cpu_seconds, peak


def scaling(options: argparse.Namespace, scratch: Path) -> None:
    for copies in options.copies:
        folder = (options.keep or scratch) / f"fashion-mnist-x{copies}"
        if not folder.exists():
            in_new_process(write_fashion_mnist, options.idx_folder, str(folder), copies)
        os.environ["STYLEGAN_CACHE"] = str(scratch / f"cache-x{copies}")
        for start in ("first start", "restart"):
            count, seconds, cpu_seconds, peak = in_new_process(start_up, str(folder), options.resolution)
            print(
                f"{count:,} files, {start}: {seconds:.1f} s ({seconds / count * 1e6:.0f} µs a file), "
                f"CPU {cpu_seconds:.1f} s, peak memory {peak / 1e6:,.0f} MB, "
                f"pixels {count * options.resolution**2 / 1e6:,.0f} MB",
                flush=True,
            )


def main() -> None:
    if sys.argv[1:2] == ["call"]:
        print(json.dumps(globals()[sys.argv[2]](*json.loads(sys.argv[3]))))
        return
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    command = commands.add_parser("speed", help="images a second on a 256 px zip, once warm")
    command.add_argument("--source", default="fashion-mnist-2k", help="labelled images to make the zip from")
    command.add_argument("--seconds", type=float, default=3, help="the length of each of three windows")
    command.add_argument("--peer", metavar="DIR")
    command.add_argument("--peer-python", metavar="EXE", default=sys.executable)
    command.set_defaults(run=speed)
    command = commands.add_parser("scaling", help="start-up on copies of Debian's dataset-fashion-mnist")
    command.add_argument("--idx-folder", default="/usr/share/datasets/fashion-mnist")
    command.add_argument("--copies", type=int, nargs="+", default=[1, 10])
    command.add_argument("--resolution", type=int, default=32)
    command.add_argument("--keep", type=Path, metavar="DIR", help="keep the PNG files here, for the next run")
    command.set_defaults(run=scaling)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["STYLEGAN_CACHE"] = scratch
        options.run(options, Path(scratch))


if __name__ == "__main__":
    main()
