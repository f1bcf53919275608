"""Feature networks, and the scores that compare two sets of images through them."""

from stylegan.metrics.features import FeatureNetwork, load_features

__all__ = ["FeatureNetwork", "load_features"]
