"""Feature networks, and the scores that compare two sets of images through them."""

from stylegan.metrics.distances import fid, kid, precision_recall
from stylegan.metrics.features import FeatureNetwork, load_features

__all__ = ["FeatureNetwork", "fid", "kid", "load_features", "precision_recall"]
