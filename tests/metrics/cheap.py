"""A feature network that costs nothing, for the tests of all that surrounds the real ones."""

from pathlib import Path

import jax.numpy as jnp
import numpy as np
from PIL import Image

from stylegan import parallel
from stylegan.checkpoint import read_checkpoint
from stylegan.config.data import DataConfig
from stylegan.config.evaluation import EvalConfig
from stylegan.data import open_dataset
from stylegan.features import FeatureNetwork
from stylegan.inference.generator_scorer import Scorer
from stylegan.inference.sampler import Sampler
from stylegan.networks.architecture import Architecture
from stylegan.networks.compute import Compute
from stylegan.networks.generator import EMA_ENTRIES

RUN = Path(__file__).parents[1] / "fixtures" / "format1" / "run"  # 8×8 RGB, with the classes daisy and rose


def features(params, images):
    return jnp.tanh((images.reshape(len(images), -1) / 128 - 1) @ params)


def load_features(name, weights=None):
    """`weights` is a seed."""
    return FeatureNetwork(name, np.float32(np.random.RandomState(int(weights or 0)).randn(192, 6) / 14), features, None)


def draw_images(folder, classes=("daisy",) * 5 + ("rose",) * 17, seed=0, size=(8, 8)):
    rng = np.random.RandomState(seed)
    for number, name in enumerate(classes):
        (folder / name).mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.randint(0, 256, (*size, 3)).astype(np.uint8)).save(folder / name / f"{number:02}.png")
    return str(folder)


class Trained:
    """The tiny generator, as the trainer holds it."""

    def __init__(self):
        saved = read_checkpoint(RUN)
        self.sampler = Sampler(Architecture(**saved["architecture"]), Compute.for_device())
        self.weights = parallel.replicate({name: saved[name] for name in EMA_ENTRIES})

    def scorer(self, data, mirror=False, **settings):
        settings = {"metrics": "fid,kid,pr", "features": "dinov2-small", "samples": 37} | settings
        return Scorer(EvalConfig(**settings), open_dataset(DataConfig(path=data, mirror=mirror)), self.sampler)
