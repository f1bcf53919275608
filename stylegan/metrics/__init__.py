"""Scoring a set of images against real ones. `config/metrics.py` lists the metrics, and `measures` computes them."""

from stylegan.features import FeatureNetwork, load_features
from stylegan.metrics.distances import fid, kid
from stylegan.metrics.neighbours import density_coverage, precision_recall

__all__ = ["FeatureNetwork", "density_coverage", "fid", "kid", "load_features", "precision_recall"]
