"""Whether a generator's detail is better than that of its own pictures, reduced and enlarged again.

    python benchmarks/detail.py NETWORK --held-out IMAGES

Both are scored against the held-out images in DINOv2's features: whole at 224 px, which mostly sees content, and in
windows of 84 px at full size, which see sharpness and texture.
"""

import argparse

import numpy as np
import quality
from PIL import Image

import stylegan
from stylegan.config.data import DataConfig
from stylegan.data import open_dataset
from stylegan.metrics import kid, precision_recall

WINDOW, WINDOWS_AN_IMAGE = 84, 3


def windows(images: np.ndarray) -> np.ndarray:
    corners = np.random.default_rng(0).integers(
        np.array(images.shape[1:3]) - WINDOW + 1, size=(len(images), WINDOWS_AN_IMAGE, 2)
    )
    return np.stack(
        [image[y : y + WINDOW, x : x + WINDOW] for image, own in zip(images, corners, strict=True) for y, x in own]
    )


def enlarged(images: np.ndarray, zoom: int) -> np.ndarray:
    """Each image reduced by `zoom`, and enlarged again."""
    pictures = map(Image.fromarray, images)
    return np.stack([picture.reduce(zoom).resize(picture.size, Image.Resampling.BICUBIC) for picture in pictures])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("network")
    parser.add_argument("--held-out", required=True)
    parser.add_argument("--samples", type=int, default=200)
    parser.add_argument("--zoom", type=int, default=4)
    options = parser.parse_args()

    samples = stylegan.load(options.network).images(range(options.samples))
    dataset = open_dataset(DataConfig(path=options.held_out, resolution=f"{samples.shape[2]}x{samples.shape[1]}"))
    held_out = dataset.images(np.random.default_rng(0).permutation(len(dataset))[: options.samples])
    for view, features, cut in (("whole", quality.Features(16), np.asarray), ("windows", quality.Features(6), windows)):
        reals = features(cut(held_out))
        for name, images in (("samples", samples), ("reduced and enlarged", enlarged(samples, options.zoom))):
            fakes = features(cut(images))
            precision, recall = precision_recall(reals, fakes)
            print(f"{view}, {name}: KID {kid(reals, fakes):.1f}, precision {precision:.2f}, recall {recall:.2f}")


if __name__ == "__main__":
    main()
