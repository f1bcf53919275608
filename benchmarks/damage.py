"""Check that scores rank damage: half of some images against the other half, as it is, blurred and noised.

python benchmarks/damage.py SOURCE [--count 150] [--features dinov2-small]
"""

import argparse
import tempfile
from pathlib import Path
from typing import get_args

import numpy as np
from scipy.ndimage import gaussian_filter

import stylegan
from stylegan import runtime
from stylegan.config.data import DataConfig
from stylegan.config.evaluation import Features
from stylegan.config.metrics import is_score
from stylegan.data import open_dataset

BLURS, NOISES = (1, 2), (16, 48)  # Standard deviations, in pixels and in grey levels.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source")
    parser.add_argument("--count", type=int, default=150, help="images in each half")
    parser.add_argument("--features", choices=get_args(Features), default="dinov2-small")
    flags = parser.parse_args()
    runtime.reuse_freed_memory()
    runtime.start(groups=runtime.cores())
    runtime.cache_compilations()

    dataset, rng = open_dataset(DataConfig(path=flags.source, labels=False)), np.random.RandomState(0)
    reals, others = np.split(dataset.images(rng.choice(len(dataset), 2 * flags.count, replace=False)), 2)
    sets = {
        "The other half": others,
        **{f"Blurred, σ = {s} px": gaussian_filter(others.astype(float), (0, s, s, 0)) for s in BLURS},
        **{f"Noised, σ = {s} levels": others + s * rng.randn(*others.shape) for s in NOISES},
    }
    print("| Images | FID | KID | Precision | Recall |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        data, scored = Path(folder, "reals.npy"), Path(folder, "scored.npy")
        np.save(data, reals)
        for name, images in sets.items():
            np.save(scored, images.round().clip(0, 255).astype(np.uint8))
            scores = stylegan.evaluate(data=data, images=scored, metrics="fid,kid,pr", features=flags.features)
            print(
                "| {} | {:.0f} | {:.2f} | {:.2f} | {:.2f} |".format(name, *map(scores.get, filter(is_score, scores))),
                flush=True,
            )


if __name__ == "__main__":
    main()
