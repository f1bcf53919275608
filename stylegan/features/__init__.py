"""Frozen pretrained networks that say what an image shows."""

from stylegan.features.network import FeatureNetwork, load_features

__all__ = ["FeatureNetwork", "load_features"]
