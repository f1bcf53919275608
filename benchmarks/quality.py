"""Scoring samples with the package's measures, in DINOv2's features at a small size, which no training loss uses."""

import jax
import numpy as np

from stylegan.data import Dataset
from stylegan.features import dinov2, load_features
from stylegan.features.network import to_rgb
from stylegan.metrics import kid, precision_recall
from stylegan.metrics.copies import CopyDetector

SAMPLES, HELD_OUT = 500, 1000
_BATCH = 20


class Features:
    """DINOv2's class token [N, D], of uint8 images [N, H, W, C].

    Six patches a side are 84 px, which holds all of a small image at a seventh of the usual cost.
    """

    def __init__(self, patches: int = 6) -> None:
        self._params = jax.device_put(load_features("dinov2-small").params)
        self._of_batch = jax.jit(lambda params, images: dinov2.SMALL.features(params, to_rgb(images), patches))

    def __call__(self, images: np.ndarray) -> np.ndarray:
        batches = np.split(images, range(_BATCH, len(images), _BATCH))
        return np.concatenate([self._of_batch(self._params, batch.astype(np.float32)) for batch in batches])


class Judge:
    """KID, precision and recall are against the held-out images, and the copy check is against the training images."""

    def __init__(self, training: Dataset, held_out: Dataset, features: Features) -> None:
        chosen = np.random.default_rng(0).permutation(len(held_out))[:HELD_OUT]
        self._features, self._held_out = features, features(held_out.images(chosen))
        self._detector = CopyDetector(training, held_out)

    def __call__(self, samples: np.ndarray) -> dict[str, float]:
        features = self._features(samples)
        precision, recall = precision_recall(self._held_out, features)
        copies = self._detector.check(iter(samples), len(samples)).share.value
        return {"kid": kid(self._held_out, features), "precision": precision, "recall": recall, "copies": copies}
