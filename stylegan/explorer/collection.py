"""The explorer's favourites, photos and directions. They are on disk, so all tabs share them and they persist.

    favourites/ID.json         a View
    forgotten/TIME/ID.json     favourites that were removed together, kept for undo
    photos/ID/                 about.json, target.png, projected_w.npz, and perhaps generator.safetensors
    directions/ID/             about.json, direction.npz

An item is written once, atomically, under a name of its own, so no writer can overwrite another's. Ids sort by age.
"""

import contextlib
import dataclasses
import datetime
import hashlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import platformdirs

from stylegan import images
from stylegan.errors import InputError, cause_of
from stylegan.explorer.view import View
from stylegan.inference.generator import TrainedGenerator
from stylegan.inference.steering import bare_name
from stylegan.inference.style_files import encode_direction, encode_projected
from stylegan.io.atomic import replacing

MOST_FAVOURITES = 100
_ABOUT, _TARGET, _STYLES = "about.json", "target.png", "projected_w.npz"
_GENERATOR, _DIRECTION = "generator.safetensors", "direction.npz"


class Photo(NamedTuple):
    name: str
    psnr: float | None
    is_tuned: bool
    styles: Path
    target: Path | None
    generator: Path | None  # The generator that draws it, if that is not simply the explorer's network.


class Direction(NamedTuple):
    name: str
    file: Path


def default_folder(identity: str) -> Path:
    """The default folder for one network's collection, in the user's data directory.

    It is not in the cache directory, whose files may be deleted.
    """
    digest = hashlib.sha256(identity.encode(errors="replace")).hexdigest()[:8]
    name = "".join(filter(str.isalnum, bare_name(identity)))[:40]
    return platformdirs.user_data_path("stylegan2-flax") / "explorer" / f"{name}-{digest}"


class Collection:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def revision(self) -> str:
        """A hash of the list of items, which changes whenever one is added or removed."""
        paths = [path for kind in ("favourites", "photos", "directions") for path in self._items(kind)]
        return hashlib.sha256(repr(paths).encode()).hexdigest()

    def favourites(self) -> dict[str, View]:
        """The favourites by id, leaving out any whose photo or direction the user has deleted."""
        views = {path.stem: View(**fields) for path in self._items("favourites") if (fields := _read(path))}
        photos, directions = {"", *self.photos()}, {"", *self.directions()}
        return {key: view for key, view in views.items() if view.photo in photos and view.direction in directions}

    def keep(self, view: View) -> None:
        """Add a favourite, unless it is one already."""
        if view not in self.favourites().values():
            with self._adding("favourites", ".json") as (_, path):
                path.write_text(json.dumps(dataclasses.asdict(view)), encoding="utf-8")

    def forget(self, ids: Sequence[str]) -> None:
        """Remove favourites, by moving them to one folder from which `bring_back` can restore them."""
        self._move([path for path in self._items("favourites") if path.stem in ids], self.folder / "forgotten" / _now())

    def bring_back(self) -> int:
        """Undo the latest `forget` that has not been undone. Returns how many favourites came back."""
        groups = [files for group in self._items("forgotten") if (files := list(group.glob("*.json")))]
        self._move(files := groups[-1] if groups else [], self.folder / "favourites")
        return len(files)

    def photos(self) -> dict[str, Photo]:
        def photo(folder: Path, about: dict[str, Any]) -> Photo:
            optional = [file if (file := folder / name).exists() else None for name in (_TARGET, _GENERATOR)]
            return Photo(about["name"], about["psnr"], about["is_tuned"], folder / _STYLES, *optional)

        return {path.name: photo(path, about) for path in self._items("photos") if (about := _read(path / _ABOUT))}

    def add_photo(
        self,
        name: str,
        w: np.ndarray,
        target: np.ndarray | None = None,
        psnr: float | None = None,
        generator: TrainedGenerator | None = None,
        is_tuned: bool = False,
    ) -> str:
        """Store a photo's styles [1, styles, w_dim], and return its id."""
        with self._adding("photos") as (key, folder):
            _describe(folder, name=name, psnr=psnr, is_tuned=is_tuned)
            (folder / _STYLES).write_bytes(encode_projected(w))
            if target is not None:
                images.save_png(folder / _TARGET, target)
            if generator:
                generator.save(folder / _GENERATOR)
        return key

    def directions(self) -> dict[str, Direction]:
        described = ((path, _read(path / _ABOUT)) for path in self._items("directions"))
        return {path.name: Direction(about["name"], path / _DIRECTION) for path, about in described if about}

    def add_direction(self, name: str, direction: np.ndarray) -> str:
        """Store a direction, and return its id."""
        with self._adding("directions") as (key, folder):
            _describe(folder, name=name)
            (folder / _DIRECTION).write_bytes(encode_direction(direction))
        return key

    def _items(self, kind: str) -> list[Path]:
        return sorted((self.folder / kind).glob("[0-9]*"))

    @contextlib.contextmanager
    def _adding(self, kind: str, ending: str = "") -> Iterator[tuple[str, Path]]:
        """Yield a new id, and a temporary path at which to write the item's file or folder."""
        key = _now()
        with self._writing_in(self.folder / kind), replacing(self.folder / kind / (key + ending), durable=True) as path:
            yield key, path

    def _move(self, files: Sequence[Path], folder: Path) -> None:
        for file in files:
            with self._writing_in(folder), contextlib.suppress(FileNotFoundError):  # Another tab may have moved it.
                file.rename(folder / file.name)

    @contextlib.contextmanager
    def _writing_in(self, folder: Path) -> Iterator[None]:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            yield
        except OSError as error:
            raise InputError(
                f"Cannot write to {self.folder}: {cause_of(error)}. Start with another --outdir."
            ) from None


def _now() -> str:
    return datetime.datetime.now(datetime.UTC).strftime("%Y%m%d-%H%M%S-%f")


def _describe(folder: Path, **about: Any) -> None:
    folder.mkdir()
    (folder / _ABOUT).write_text(json.dumps(about), encoding="utf-8")


def _read(file: Path) -> dict[str, Any] | None:
    """Read a JSON object. Return None if the file is missing or damaged, so that the other items still show."""
    with contextlib.suppress(OSError, ValueError):
        return dict(json.loads(file.read_bytes()))
    return None
