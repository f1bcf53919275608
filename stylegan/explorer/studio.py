"""Drawing what the page shows, through the Python API. A bad setting raises InputError."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from stylegan import images
from stylegan.errors import InputError
from stylegan.explorer.collection import Collection, Photo
from stylegan.explorer.snapshots import Network, Snapshots, Step
from stylegan.explorer.view import View, command
from stylegan.inference.arguments import LAST_SEED, checked_whole
from stylegan.inference.generator import model_of
from stylegan.inference.steering import Steering
from stylegan.inference.style_files import encode_projected, read_projected

T = TypeVar("T")
SEEDS_A_PAGE = 24
TRIAL_AMOUNT = 2  # how far a tile moves along a direction to show what it does
_TILE_SIDE = 256


class Scene(NamedTuple):
    """Everything needed to draw a View: the generator, the settings, any photo, and the styles [1, styles, w_dim]."""

    network: Network
    steering: Steering
    photo: Photo | None
    w: np.ndarray


class Tile(NamedTuple):
    value: int | str  # what choosing it means, such as a seed or a photo's id
    caption: str
    png: bytes


class Picture(NamedTuple):
    name: str
    png: bytes
    styles: bytes  # an .npz file
    command: str
    photo: Photo | None
    mixed_with: Tile | None


class Studio:
    def __init__(self, snapshots: Snapshots, collection: Collection) -> None:
        self.snapshots, self.collection, self.first = snapshots, collection, snapshots.first
        self._photo_tiles: dict[str, Tile] = {}

    def warm_up(self) -> None:
        """Compile the drawing programs now, so that the first move of a slider need not wait for them."""
        w = self.first.edit(self.first.w([0]), 0, 1)
        self.first.synthesise(w)
        model_of(self.first).synthesise_one(w)

    def scene(self, step: Step, view: View) -> Scene:
        photo = _chosen(self.collection.photos(), view.photo, "photo") if view.photo else None
        direction = _chosen(self.collection.directions(), view.direction, "direction") if view.direction else None
        network = self.snapshots.named(str(photo.generator)) if photo and photo.generator else self.snapshots.at(step)
        generator = network.generator
        steering = view.steering(generator.num_styles, str(direction.file) if direction else None)
        if photo:
            w = steering.of_styles(generator, read_projected(photo.styles, generator.num_styles, generator.w_dim))
        elif view.seed is None:
            raise InputError("Type a seed, or choose one of the pictures.")
        else:
            w = steering.of_seeds(generator, [view.seed])
        return Scene(network, steering, photo, w)

    def picture(self, step: Step, view: View) -> Picture:
        scene = self.scene(step, view)
        (name, generator), steering, photo, w = scene
        source = {"projected-w": str(photo.styles)} if photo else {"seeds": str(view.seed)}
        mixed_with = None
        if (seed := steering.mix_seed) is not None:
            alone = dataclasses.replace(steering, mix_seed=None, edit=()).of_seeds(generator, [seed])
            mixed_with = _tile(seed, steering.caption(generator, seed), _draw(scene._replace(w=alone)))
        return Picture(
            name=Path(photo.name).stem if photo else f"seed{view.seed:04d}",
            png=images.encode_png(_draw(scene), steering.record(generator, name, [] if photo else [view.seed])),
            styles=encode_projected(w),
            command=command("generate", {"network": name} | source | steering.flags()),
            photo=photo,
            mixed_with=mixed_with,
        )

    def seeds(self, step: Step, first: Any, steering: Steering) -> list[Tile]:
        generator, start = self.snapshots.at(step).generator, checked_whole("The first seed", first or 0, 0, LAST_SEED)
        seeds = range(start, min(start + SEEDS_A_PAGE, LAST_SEED + 1))
        pixels = generator.synthesise(steering.of_seeds(generator, seeds))
        return [_tile(seed, steering.caption(generator, seed), each) for seed, each in zip(seeds, pixels, strict=True)]

    def principal_directions(self, step: Step, view: View) -> list[Tile]:
        """Two thumbnails for each principal direction: the current picture, edited each way along that direction.

        Each tile's `value` is the direction's number and the amount of the edit, as in `3:-2`.
        """
        tiles = []
        for number in range(len(view.amounts)):
            for amount in (-TRIAL_AMOUNT, TRIAL_AMOUNT):
                amounts = [amount if other == number else each for other, each in enumerate(view.amounts)]
                pixels = _draw(self.scene(step, dataclasses.replace(view, amounts=amounts)))
                tiles.append(_tile(f"{number}:{amount}", f"{number}: {amount:+}", pixels))
        return tiles

    def directions(self, step: Step) -> list[Tile]:
        """A thumbnail for each saved edit direction: the generator's average image, edited along that direction."""
        generator = self.snapshots.at(step).generator
        model, average = model_of(generator), generator.w([0], trunc=0)
        return [
            _tile(key, name, model.synthesise_one(generator.edit(average, file, TRIAL_AMOUNT)))
            for key, (name, file) in self.collection.directions().items()
        ]

    def photos(self, step: Step) -> list[Tile]:
        """A thumbnail of each projected photo. They are cached, since drawing one may load the photo's generator."""
        photos = self.collection.photos()
        for key in photos.keys() - self._photo_tiles.keys():
            self._photo_tiles[key] = _tile(key, _caption(photos[key]), _draw(self.scene(step, View(photo=key))))
        return [self._photo_tiles[key] for key in photos]

    def favourites(self, step: Step) -> tuple[list[Tile], bytes]:
        """A thumbnail of each favourite, and the bytes of an .npz file of their styles."""
        tiles, styles = [], []
        for key, view in self.collection.favourites().items():
            network, steering, photo, w = scene = self.scene(step, view)
            caption = _caption(photo) if photo else steering.caption(network.generator, view.seed)
            tiles.append(_tile(key, caption, _draw(scene)))
            styles.append(w[0])
        return tiles, encode_projected(np.array(styles))


def _chosen(items: Mapping[str, T], key: str, noun: str) -> T:
    if key not in items:
        raise InputError(f"The files of that {noun} have been removed. Choose another, or undo the edits.")
    return items[key]


def _caption(photo: Photo) -> str:
    return f"Tuned: {photo.name}" if photo.is_tuned else photo.name


def _draw(scene: Scene) -> np.ndarray:
    return model_of(scene.network.generator).synthesise_one(scene.w)


def _tile(value: int | str, caption: str, pixels: np.ndarray) -> Tile:
    image = images.to_pillow(pixels)
    image.thumbnail((_TILE_SIDE, _TILE_SIDE))
    return Tile(value, caption, images.encode_png(np.atleast_3d(np.asarray(image))))
