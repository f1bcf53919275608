"""`stylegan.evaluate`: what is scored, and against which data."""

import logging
import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from stylegan.config.data import DataConfig
from stylegan.config.evaluation import EvalConfig, Features
from stylegan.config.keys import explain_unknown, from_flags
from stylegan.config.schema import Precision
from stylegan.errors import InputError
from stylegan.inference.generator import TrainedGenerator, model_of
from stylegan.inference.scoring import score_network
from stylegan.interop import read_network
from stylegan.locations import expand_home
from stylegan.metrics.evaluator import score_images

log = logging.getLogger(__name__)

Source = str | os.PathLike[str]


def evaluate(
    network: Source | TrainedGenerator | None = None,
    data: Source | Mapping[str, Any] | None = None,
    *,
    images: Source | None = None,
    metrics: str | Sequence[str] = "fid",
    features: Features = "inception",
    weights: Source | None = None,
    samples: int | None = None,
    precision: Precision | None = None,
) -> dict[str, float]:
    """Score a generator, or a set of images, against real images. Returns each score by its full name.

    Args:
        network: What `stylegan.load` takes, or what it returns.
        data: The real images, or keys of the config's `data` section. By default, as in the network's training.
        images: Images to score in place of a generator's.
        metrics: Any of fid, kid and pr, which is precision and recall.
        features: The feature network. Scores compare with papers only for inception.
        weights: A local file of that network's weights. By default they are downloaded.
        samples: The number of images to score. By default 50,000 from a generator, or all of `images`.
        precision: The generator's. By default as in its training.
    """
    if (network is None) == (images is None):
        raise InputError("Give one thing to score: a generator as network, or a set of images as images.")
    settings = from_flags(
        EvalConfig, metrics=metrics, features=features, weights=weights and os.fspath(weights), samples=samples
    )
    keys: dict[str, Any] = dict(data) if isinstance(data, Mapping) else {"path": data}
    if unknown := keys.keys() - DataConfig.model_fields.keys():
        raise InputError(explain_unknown(f"data.{min(unknown)}"))
    trained = {} if network is None else _trained_on(network)
    path = keys.pop("path", None)
    reals = from_flags(
        DataConfig, path_flag="data", path=_path_of(trained) if path is None else os.fspath(path), **keys
    )
    if images is not None:
        return score_images(expand_home(images), reals, settings)
    if not isinstance(network, TrainedGenerator):
        return score_network(os.fspath(network or ""), reals, settings, precision)
    # An export leaves out the keys that may hold a path.
    inherited = {key: value for key, value in trained.items() if key in DataConfig.model_fields}
    reals = DataConfig.model_validate(inherited | reals.model_dump(exclude_unset=True))
    with tempfile.TemporaryDirectory() as folder:
        return score_network(str(network.save(Path(folder) / "generator.safetensors")), reals, settings, precision)


def _trained_on(network: Source | TrainedGenerator) -> dict[str, Any]:
    if isinstance(network, TrainedGenerator):
        return model_of(network).data
    return read_network(network, only=["config/data"]).get("config", {}).get("data", {})


def _path_of(trained: dict[str, Any]) -> str:
    if not trained.get("path"):
        raise InputError(
            "Give the real images as --data. Only a run and its checkpoints know what they were trained on."
        )
    log.info("Scoring against %s, the data that it was trained on.", trained["path"])
    return trained["path"]
