"""Frozen pretrained networks, whose features serve the scores, projection and the feature discriminator."""

from stylegan.features.network import FeatureNetwork, load_features

__all__ = ["FeatureNetwork", "load_features"]
