"""The scores that compare two sets of images through a feature network."""

from stylegan.features import FeatureNetwork, load_features
from stylegan.metrics.distances import fid, kid, precision_recall

__all__ = ["FeatureNetwork", "fid", "kid", "load_features", "precision_recall"]
