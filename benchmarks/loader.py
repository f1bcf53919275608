"""Measure the data loader: its speed beside NVIDIA's, and how its start-up grows with the number of images.

    python benchmarks/loader.py speed [--peer DIR --peer-python EXE]
    python benchmarks/loader.py scaling [--images 3000 30000]

DIR is your own checkout of stylegan2-ada-pytorch, and EXE an interpreter that has torch. Each figure comes from a new
process that runs one function of this file, so imports are inside the functions: neither side has the other's packages.
"""

import argparse
import io
import itertools
import json
import os
import pickle
import resource
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

BATCH = 32
SOURCES = "folders", "table", "tar.gz", "shards", "parquet", "npy", "masks", "tiff", "idx", "cifar"
SHARD_IMAGES = 5000
STACK_PAGES = 200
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


def write_source(kind: str, folder: str, count: int) -> None:
    """Labelled copies of the embedded sample. Each differs in its corner, or the cache would decode only the first."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet as pq
    from PIL import Image

    sample = dict(np.load(Path(__file__).parents[1] / "data/fashion-mnist-2k.npz"))

    def pixels(index: int) -> tuple[np.ndarray, int]:
        copy, row = divmod(index, len(sample["images"]))
        image = np.pad(sample["images"][row], 2)
        image[0, :2] = divmod(copy, 256)
        return image, int(sample["labels"][row])

    def encoded(index: int, as_mask: bool = False) -> tuple[bytes, int]:
        (image, label), file = pixels(index), io.BytesIO()
        image = image // 128 if as_mask else image
        if kind == "npy":
            np.save(file, image / np.float32(255))
        else:
            Image.fromarray(image).save(file, "PNG", compress_level=1)
        return file.getvalue(), label

    def files(indices: range) -> Iterator[tuple[str, bytes]]:
        for index in indices:
            content, label = encoded(index)
            if kind == "shards":
                yield from [(f"{index}.png", content), (f"{index}.cls", b"%d" % label)]
            else:
                yield f"{label}/{index}.{'npy' if kind == 'npy' else 'png'}", content
            if kind == "masks":
                yield f"{label}/{index}_mask.png", encoded(index, as_mask=True)[0]

    part = {"shards": SHARD_IMAGES, "parquet": SHARD_IMAGES, "tiff": STACK_PAGES}.get(kind, count)
    for start in range(0, count, part):
        indices = range(start, min(start + part, count))
        if kind == "parquet":
            rows = [{"image": {"bytes": content}, "label": label} for content, label in map(encoded, indices)]
            pq.write_table(pa.Table.from_pylist(rows), f"{folder}/{start}.parquet", row_group_size=100)
        elif kind == "tiff":
            first, *others = (Image.fromarray(pixels(index)[0]) for index in indices)
            Path(folder, label := str(start // part % 2)).mkdir(exist_ok=True)
            first.save(f"{folder}/{label}/{start}.tif", save_all=True, append_images=others)
        elif kind in ("idx", "cifar"):
            images, labels = (np.array(each, np.uint8) for each in zip(*map(pixels, indices), strict=True))
            if kind == "cifar":
                rows = np.tile(images.reshape(count, -1), 3)
                Path(folder, "data_batch_1").write_bytes(pickle.dumps({"data": rows, "labels": labels.tolist()}))
            for name, values in [("images-idx3", images), ("labels-idx1", labels)] * (kind == "idx"):
                header = np.array([0x800 + values.ndim, *values.shape], ">u4")
                Path(folder, f"train-{name}-ubyte").write_bytes(header.tobytes() + values.tobytes())
        elif kind in ("shards", "tar.gz"):
            suffix, mode = ("tar", "w") if kind == "shards" else (kind, "w:gz")
            with tarfile.open(f"{folder}/{start}.{suffix}", mode) as archive:
                for name, content in files(indices):
                    member = tarfile.TarInfo(name)
                    member.size = len(content)
                    archive.addfile(member, io.BytesIO(content))
        else:
            for name, content in files(indices):
                Path(folder, name).parent.mkdir(exist_ok=True)
                Path(folder, name).write_bytes(content)
    if kind == "table":
        lines = (f"{path.relative_to(folder)},{path.parent.name}\n" for path in Path(folder).glob("*/*.png"))
        Path(folder, "metadata.csv").write_text("file_name,label\n" + "".join(lines))


def start_up(path: str) -> tuple[int, float, int]:
    """The number of images, CPU seconds from opening them to the first batch, and peak memory."""
    from stylegan.config.data import DataConfig
    from stylegan.data import batches, open_dataset

    start = time.process_time()
    dataset = open_dataset(DataConfig(path=path, labels=True))
    with batches(dataset, seed=0, start=10**9, batch=BATCH, mirror=False) as stream:
        next(stream)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return len(dataset), time.process_time() - start, peak


def scaling(options: argparse.Namespace, scratch: Path) -> None:
    for kind, count in itertools.product(options.sources, options.images):
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            in_new_process(write_source, kind, folder, count)
            os.environ["STYLEGAN_CACHE"] = f"{folder}/.cache"
            for start in ("first start", "restart"):
                used, seconds, peak = in_new_process(start_up, folder)
                print(f"{kind}, {used:,} images, {start}: {seconds:.2f} CPU s, {peak / 1e6:,.0f} MB", flush=True)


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
    command = commands.add_parser("scaling", help="start-up time and memory for each kind of source")
    command.add_argument("--sources", nargs="+", choices=SOURCES, default=SOURCES)
    command.add_argument("--images", type=int, nargs="+", default=[3000, 30_000])
    command.set_defaults(run=scaling)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["STYLEGAN_CACHE"] = scratch
        options.run(options, Path(scratch))


if __name__ == "__main__":
    main()
