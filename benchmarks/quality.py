"""Judging samples against held-out images, in features that no loss has seen."""

import jax
import numpy as np
from scipy.spatial.distance import cdist

from stylegan.features import dinov2, load_features
from stylegan.features.network import to_rgb
from stylegan.metrics.distances import kid, precision_recall

SAMPLES, HELD_OUT = 500, 1000
_KID_SUBSETS = 10  # With so few images, the subsets hardly differ.
_COPY_PERCENTILE = 1
_PATCHES_A_SIDE = 6  # 84 px, which holds all of a small image at a seventh of the usual cost
_BATCH = 20


class Features:
    """DINOv2's class token [N, D], of uint8 images [N, H, W, C]."""

    def __init__(self) -> None:
        self._params = jax.device_put(load_features("dinov2-small").params)
        self._of_batch = jax.jit(lambda params, images: dinov2.features(params, to_rgb(images), _PATCHES_A_SIDE))

    def __call__(self, images: np.ndarray) -> np.ndarray:
        batches = np.split(images, range(_BATCH, len(images), _BATCH))
        return np.concatenate([self._of_batch(self._params, batch.astype(np.float32)) for batch in batches])


class Judge:
    """All arguments are features [N, D]. Those of `training` include the mirror images."""

    def __init__(self, held_out: np.ndarray, training: np.ndarray) -> None:
        self._held_out, self._training = held_out, training
        self._too_near = np.percentile(self._to_nearest(held_out), _COPY_PERCENTILE)

    def __call__(self, samples: np.ndarray) -> dict[str, float]:
        """`copies` is the share of samples that are nearer to a training image than 99% of held-out images are."""
        precision, recall = precision_recall(self._held_out, samples)
        return {
            "kid": kid(self._held_out, samples, lambda subsets: subsets[:_KID_SUBSETS]),
            "precision": precision,
            "recall": recall,
            "copies": float(np.mean(self._to_nearest(samples) < self._too_near)),
        }

    def _to_nearest(self, features: np.ndarray) -> np.ndarray:
        return cdist(features, self._training).min(axis=1)
