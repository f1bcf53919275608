"""What the name of a network means: where it is, and which form its content shows it to have."""

import io
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

from stylegan.checkpoint import DamagedCheckpointError, decoding, download, sources, stores
from stylegan.checkpoint.folder import Folder, explaining_read_errors
from stylegan.checkpoint.stores import Location
from stylegan.checkpoint.trees import Selection
from stylegan.errors import InputError
from stylegan.interop import hub
from stylegan.interop.network import Checkpoint, Network
from stylegan.interop.nvidia_pickle import NvidiaPickle
from stylegan.interop.orbax_export import MANIFEST_FILE, OrbaxExport
from stylegan.interop.safetensors_export import SafetensorsExport, begins_safetensors
from stylegan.interop.torch_files import ZIP_START
from stylegan.locations import bundled, expand_home

T = TypeVar("T")

_WHAT_WORKS = "A network is a run folder, a checkpoint, an export, an NVIDIA .pkl, a URL of one, or demo."
_MISTAKES = {
    ZIP_START: "a zip, such as a data set or a file of torch.save",
    b"version https://git-lfs": "a Git LFS pointer, whose file `git lfs pull` would fetch",
    b"<": "a web page",
}


def read_network(source: Location, only: Iterable[str] | None = None) -> dict[str, Any]:
    """A network's entries, as `read_checkpoint` gives them. This starts no JAX backend.

    Every network has `architecture`, `dataset`, `params_ema_G`, `w_avg` and `noise_const`.

    Args:
        source: A run folder or a checkpoint, on a disk or in a bucket; `RUN:best` or `RUN:1500`; an export; an NVIDIA
            pickle; an http(s) URL; `hf://owner/repo[/file][@revision]`; or `demo`.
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
    """Apply `use` to the network that `source` means, or to the newest in a folder for which it finds no damage."""
    name = os.fspath(source)
    if not name:
        raise InputError(f"The network's name is empty. {_WHAT_WORKS}")
    if download.is_web_url(name):
        shown = download.without_query(name)
        return download.use_cached(
            name, lambda path: _use_file(path, shown, use), check=lambda path: _use_file(path, shown, _verify)
        )
    if name.startswith(hub.SCHEME):
        try:
            return _use_file(hub.fetch(name), name, use)
        except DamagedCheckpointError:
            return _use_file(hub.fetch(name, afresh=True), name, use)

    with explaining_read_errors(name):
        if name == "demo" and not os.path.lexists(name):
            return _use_file(bundled("checkpoint") / "demo.safetensors", name, use)
        if sources.pinned(name) or checkpoints_at(name):
            return sources.read_from(name, lambda file: use(Checkpoint(file)))
        if _is_orbax_export(name):
            return use(OrbaxExport(Path(expand_home(name))))
        store, file_name = stores.split(name)
        try:
            with store.open(file_name) as file:
                return use(_identify(file, store.locate(file_name)))
        except FileNotFoundError as error:
            raise InputError(f"There is no checkpoint at {store.locate(file_name)}. {_WHAT_WORKS}") from error


def checkpoints_at(name: str) -> Folder | None:
    """The checkpoints of a run folder or a checkpoints folder. None if the name means a single network."""
    if not name or download.is_web_url(name) or name.startswith(hub.SCHEME):
        return None
    return None if sources.pinned(name) or _is_orbax_export(name) else sources.folder_at(name)


def _is_orbax_export(name: str) -> bool:
    if stores.is_remote(name):
        if MANIFEST_FILE in stores.store_at(name).names():
            raise InputError(f"{name} is an Orbax export, which is read only from a disk. Copy it to one.")
        return False
    folder = Path(expand_home(name))
    if (folder / "_CHECKPOINT_METADATA").is_file() and not (folder / MANIFEST_FILE).is_file():
        raise InputError(f"{name} is an Orbax checkpoint without the {MANIFEST_FILE} that `stylegan export` writes.")
    return (folder / MANIFEST_FILE).is_file()


def _use_file(path: Path, location: str, use: Callable[[Network], T]) -> T:
    with explaining_read_errors(str(path)), path.open("rb") as file:
        return use(_identify(file, location))


def _verify(network: Network) -> None:
    network.verify()


def _identify(file: io.BufferedIOBase, location: str) -> Network:
    start = file.read(64)
    if decoding.is_checkpoint(file):
        return Checkpoint(decoding.CheckpointFile(file, location))
    if begins_safetensors(start):
        return SafetensorsExport(file, location)
    if start.startswith(b"\x80"):
        return NvidiaPickle(file, location)
    known = [what for signature, what in _MISTAKES.items() if start.lstrip().startswith(signature)]
    what = f"{known[0]}, not a network" if known else "damaged, or is not a network" if start else "empty"
    raise DamagedCheckpointError(f"{location} is {what}. {_WHAT_WORKS}")
