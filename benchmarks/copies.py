"""Plant disguised copies of training images, and count how many the copy check catches and how many others it accuses.

python benchmarks/copies.py TRAINING_IMAGES HELD_OUT_IMAGES [--count 300] [--network N]
"""

import argparse
import time
from collections.abc import Callable

import numpy as np
from scipy.ndimage import gaussian_filter

import stylegan
from stylegan.config.data import DataConfig
from stylegan.data import open_dataset
from stylegan.metrics.copies import CopyDetector
from stylegan.metrics.set_scorer import open_like

rng = np.random.RandomState(0)


def mirror_and_shift(image: np.ndarray) -> np.ndarray:
    """Half are mirrored. All move by up to a sixteenth of their side, each way."""
    most = len(image) // 16
    return np.roll(image[:, :: rng.choice([1, -1])], rng.randint(-most, most + 1, 2), (0, 1))


def blur(image: np.ndarray) -> np.ndarray:
    return gaussian_filter(image, rng.uniform(0.5, 1.5), axes=(0, 1))


def tone(image: np.ndarray) -> np.ndarray:
    """A gamma, a contrast, a tint and a brightness."""
    gains = rng.uniform(0.75, 1.25) * rng.uniform(0.9, 1.1, image.shape[-1])
    return image ** np.exp(rng.uniform(-0.4, 0.4)) * gains + rng.uniform(-0.08, 0.08)


DISGUISES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "Mirrored and shifted": mirror_and_shift,
    "Blurred": blur,
    "Toned": tone,
    "All three": lambda image: tone(blur(mirror_and_shift(image))),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("training")
    parser.add_argument("held_out")
    parser.add_argument("--count", type=int, default=300, help="copies with each disguise")
    parser.add_argument("--network", help="a generator that was trained on those images")
    flags = parser.parse_args()
    training = open_dataset(DataConfig(path=flags.training, labels=False))
    held_out = open_like(training, flags.held_out, None)

    def disguised(disguise: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        originals = training.images(rng.choice(len(training), flags.count)) / 255
        return np.stack([255 * disguise(image).clip(0, 1) for image in originals]).round().astype(np.uint8)

    sets = {name: disguised(disguise) for name, disguise in DISGUISES.items()}
    sets["Held-out images"] = held_out.images(rng.permutation(len(held_out))[:1000])
    if flags.network:
        sets[flags.network] = stylegan.load(flags.network).images(range(1000), noise_mode="random")
    started = time.process_time()
    detector = CopyDetector(training, None)
    print(f"Calibrating took {time.process_time() - started:.1f} s of processor time.\n")
    print("| Images | Count | Called copies | Seconds |\n|---|---|---|---|")
    for name, images in sets.items():
        started, found = time.process_time(), detector.check(iter(images), len(images))
        print(
            f"| {name} | {len(images):,} | {found.share.value:.1%} | {time.process_time() - started:.1f} |", flush=True
        )
    print(f"\nThe threshold is {found.threshold:.2f}, and {found.duplicate_share:.1%} of the data has a duplicate.")


if __name__ == "__main__":
    main()
