"""The Orbax export: the whole training state as a folder that plain Orbax can restore.

Orbax writes it. It is read back through TensorStore, Orbax's own storage, because Orbax would start JAX, and a trainer
reads its source network before it has chosen its devices.
"""

import functools
import hashlib
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from stylegan.interop import manifest
from stylegan.io import arrays, trees
from stylegan.io.trees import Selection
from stylegan.networks.generator import EMA_ENTRIES

MANIFEST_FILE = f"{manifest.NAME}.json"
ITEMS = ("state", "ema_state", "rng_state")
_METADATA_BYTES = 2**21


def write(entries: dict[str, Any], folder: Path) -> None:
    """Write the entries as an Orbax checkpoint with a manifest. `folder` must not exist yet."""
    if set(str(folder)) & set("[*?"):
        # Orbax would take the path for a pattern, miss its own files, and finish with a broken checkpoint.
        with tempfile.TemporaryDirectory() as elsewhere:
            _save(_items(entries), Path(elsewhere) / "export")
            shutil.move(Path(elsewhere) / "export", folder)
    else:
        _save(_items(entries), folder)
    for marker in folder.rglob("commit_success.txt"):
        marker.write_bytes(b"")  # Only its presence counts, and its text is a temporary path of this machine.
    files = {name: _digest(path) for name, path in files_in(folder).items()}
    (folder / MANIFEST_FILE).write_text(manifest.describe(entries, files=files), encoding="utf-8")


def _save(items: dict[str, dict[str, Any]], folder: Path) -> None:
    import orbax.checkpoint as ocp

    # The layout is stated, so that a change in Orbax's defaults cannot change this format.
    handlers = ocp.DefaultCheckpointHandlerRegistry()
    for item in items:
        handlers.add(item, ocp.args.PyTreeSave, ocp.PyTreeCheckpointHandler(use_ocdbt=True, use_zarr3=False))
    # Orbax writes temporary files beside its target. Saving to a subfolder keeps them all inside `folder`.
    inner = folder / "export"
    folder.mkdir()
    _check_room(items, folder)
    with ocp.Checkpointer(ocp.CompositeCheckpointHandler(handler_registry=handlers)) as checkpointer:
        checkpointer.save(inner, ocp.args.Composite(**{item: ocp.args.PyTreeSave(items[item]) for item in items}))
    for child in list(inner.iterdir()):
        child.rename(folder / child.name)
    inner.rmdir()


def _check_room(items: dict[str, dict[str, Any]], folder: Path) -> None:
    """Check that the export fits on the disk and in the quota, by writing a temporary file of its size.

    If Orbax itself ran out of room, each of its threads would print a traceback.
    """
    with tempfile.TemporaryFile(dir=folder) as trial:
        trial.writelines(arrays.bytes_of(leaf) for _, leaf in trees.leaves(items) if isinstance(leaf, np.ndarray))
        trial.write(bytes(_METADATA_BYTES))


class OrbaxExport:
    kind = "Orbax export"

    def __init__(self, folder: Path) -> None:
        self._folder, self.location = folder.absolute(), str(folder.absolute())
        self._manifest = manifest.Manifest((folder / MANIFEST_FILE).read_bytes(), self.location)
        self.tree, self.version = self._manifest.tree, self._manifest.version
        self.size = sum(path.stat().st_size for path in files_in(folder).values())

    def read(self, selection: Selection) -> dict[str, Any]:
        import tensorstore

        @functools.cache
        def store_of(item: str) -> Any:
            base = {"driver": "file", "path": f"{self._folder / item}/"}
            return tensorstore.KvStore.open({"driver": "ocdbt", "base": base}).result()

        def fetch(stored: manifest.Stored) -> np.ndarray:
            dtype, shape, name = stored.record.dtype, stored.record.shape, ".".join(map(str, stored.keys))
            if not stored.nbytes:
                return np.empty(shape, dtype)
            try:
                store = store_of(_item_of(stored.keys[0])) / f"{name}/"
                array = tensorstore.open({"driver": "zarr"}, kvstore=store, read=True).result().read().result()
                return np.asarray(array).reshape(-1).view(dtype).reshape(shape)
            except ValueError as error:
                raise self._manifest.damaged(f"{'/'.join(map(str, stored.keys))} cannot be read") from error

        return self._manifest.read(selection, fetch)

    def verify(self) -> bool:
        for name, digest in self._manifest.content["files"].items():
            if not (self._folder / name).is_file():
                raise self._manifest.damaged(f"{name} is missing")
            if _digest(self._folder / name) != digest:
                raise self._manifest.damaged(f"{name} fails its checksum")
        return True

    def foreign_files(self) -> list[str]:
        """The files that have been put in the folder since it was exported."""
        own = {MANIFEST_FILE, *self._manifest.content["files"]}
        return [name for name in files_in(self._folder) if name not in own]


def files_in(folder: Path) -> dict[str, Path]:
    """Every file in a folder and its subfolders, keyed by its relative path."""
    return {path.relative_to(folder).as_posix(): path for path in sorted(folder.rglob("*")) if path.is_file()}


def _item_of(entry: str) -> str:
    return "ema_state" if entry in EMA_ENTRIES else "rng_state" if entry == "images_seen" else "state"


def _items(entries: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Group the checkpoint entries that hold arrays by the Orbax item that stores them. Empty items are left out."""
    items: dict[str, dict[str, Any]] = {item: {} for item in ITEMS}
    for name, entry in entries.items():
        if any(isinstance(leaf, np.ndarray) and leaf.size for _, leaf in trees.leaves(entry)):
            items[_item_of(name)][name] = _for_orbax(entry)
    # The trainer keeps no PRNG key. Each draw follows from the seed and the step, and the data from the images seen.
    counters = {"seed": entries.get("config", {}).get("seed"), "step": entries.get("step")}
    items["rng_state"] |= {name: np.asarray(value) for name, value in counters.items() if value is not None}
    return {item: content for item, content in items.items() if content}


def _for_orbax(tree: Any) -> Any:
    """The tree as Orbax can store it: text keys, and non-empty numeric arrays. The manifest has the other leaves."""
    if type(tree) is dict:
        return {str(key): _for_orbax(child) for key, child in tree.items()}
    if type(tree) in trees.CONTAINERS:
        return type(tree)(map(_for_orbax, tree))
    if not isinstance(tree, np.ndarray) or not tree.size:
        return None
    is_numeric = tree.dtype.isnative and (tree.dtype.kind in "biufc" or tree.dtype.name == "bfloat16")
    return tree if is_numeric else np.asarray(arrays.bytes_of(tree))


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_64).hexdigest()
