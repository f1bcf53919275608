"""Judging samples against held-out images, in features that no loss has seen."""

import numpy as np
from scipy.spatial.distance import cdist

from stylegan.metrics.distances import kid, precision_recall

SAMPLES = 1000
_KID_SUBSETS = 10  # With about a thousand images a side, the subsets hardly differ.
_COPY_PERCENTILE = 1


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
