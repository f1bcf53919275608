"""Opening a network by its path, address or name. The format is recognised from the content."""

import io
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

from stylegan.checkpoint import CheckpointFile, DamagedCheckpointError, explaining_read_errors, is_checkpoint, resolve
from stylegan.errors import InputError
from stylegan.interop import foreign, writing
from stylegan.interop.network import Checkpoint, Network
from stylegan.interop.onnx_export import OnnxExport, begins_onnx
from stylegan.interop.orbax_export import MANIFEST_FILE, OrbaxExport
from stylegan.interop.safetensors_export import SafetensorsExport, begins_safetensors
from stylegan.io import stores
from stylegan.io.download import is_download, public_url
from stylegan.io.stores import Location
from stylegan.io.trees import Selection
from stylegan.locations import bundled, expand_home
from stylegan.run_files import names

T = TypeVar("T")

GENERATOR_FILE = "generator.safetensors"
_WHAT_WORKS = "A network is a run folder, a checkpoint, an export, another trainer's file, a URL of one, or demo."
_DEMOS = "demo", "demo-flowers", "demo-flowers-256"
_MISTAKES = {
    b"\x89HDF": "an HDF5 file",
    b"version https://git-lfs": "a Git LFS pointer, whose file `git lfs pull` would fetch",
    b"<": "a web page",
}


def read_network(source: Location, only: Iterable[str] | None = None) -> dict[str, Any]:
    """Read a network's entries, in the form that `read_checkpoint` gives. This starts no JAX backend.

    Every network has `architecture`, `dataset`, `params_ema_G`, `w_avg` and `noise_const`.

    Args:
        source: A run folder or a checkpoint, on a disk or in a bucket; `RUN:best` or `RUN:1500`; an export; a file
            of NVIDIA, rosinality or flaxmodels; an http(s) URL; `hf://owner/repo[/file][@revision]`; or the name of a
            bundled network, `demo`, `demo-flowers` or `demo-flowers-256`.
        only: The entries or paths to read, such as `["params_ema_G", "state_D/params"]`. Those that the source
            lacks are absent from the result.
    """
    selection = Selection(only)

    def read(network: Network) -> dict[str, Any]:
        if not {"architecture", "params_ema_G"} <= network.tree.keys():
            raise InputError(
                f"{network.location} is a checkpoint, but not of this trainer: it holds {', '.join(network.tree)}."
            )
        return network.read(selection)

    return use_network(source, read)


def use_network(source: Location, use: Callable[[Network], T]) -> T:
    """Open the network that `source` names, and apply `use` to it. In a folder, damaged checkpoints are skipped."""
    name = os.fspath(source)
    if not name:
        raise InputError(f"The network's name is empty. {_WHAT_WORKS}")
    if name in _DEMOS and not os.path.lexists(name):
        name = str(bundled("checkpoint") / f"{name}.safetensors")
    with explaining_read_errors(public_url(name) if "://" in name else name):
        if is_generator_folder(name):
            name = str(Path(name) / GENERATOR_FILE)
        if is_orbax_export(name):
            return use(OrbaxExport(Path(expand_home(name))))

    def use_found(found: CheckpointFile | Network) -> T:
        return use(Checkpoint(found) if isinstance(found, CheckpointFile) else found)

    return resolve(name, use_found, _identify, _WHAT_WORKS, healthy=True)


def is_generator_folder(name: str) -> bool:
    """Whether this is a folder with a generator.safetensors, such as a hub export, and not a run folder."""
    folder = Path(expand_home(name))
    if not (folder / GENERATOR_FILE).is_file():
        return False
    present = [path.name for path in folder.iterdir()]
    return names.CHECKPOINTS not in present and not names.run_entries(present)


def is_orbax_export(name: str) -> bool:
    if is_download(name):
        return False
    if stores.is_remote(name):
        is_pinned = ":" in name.partition("://")[2]
        if not is_pinned and MANIFEST_FILE in stores.store_at(name).names():
            raise InputError(f"{public_url(name)} is an Orbax export, which is read only from a disk. Copy it to one.")
        return False
    folder = Path(expand_home(name))
    if (folder / "_CHECKPOINT_METADATA").is_file() and not (folder / MANIFEST_FILE).is_file():
        raise InputError(f"{name} is an Orbax checkpoint without the {MANIFEST_FILE} that `stylegan export` writes.")
    return (folder / MANIFEST_FILE).is_file()


def _identify(file: io.BufferedIOBase, location: str) -> Network:
    start = file.read(64)
    if is_checkpoint(file):
        return Checkpoint(CheckpointFile(file, location))
    if begins_safetensors(start):
        return SafetensorsExport(file, location)
    if start.startswith(foreign.STARTS):
        return foreign.ForeignNetwork(file, location)
    if begins_onnx(start):
        if not writing.is_marked(start):
            raise InputError(f"{location} is an ONNX file, but not one that `stylegan export` wrote.")
        return OnnxExport(file, location)
    known = [what for signature, what in _MISTAKES.items() if start.lstrip().startswith(signature)]
    what = f"{known[0]}, not a network" if known else "damaged, or is not a network" if start else "empty"
    raise DamagedCheckpointError(f"{location} is {what}. {_WHAT_WORKS}")
