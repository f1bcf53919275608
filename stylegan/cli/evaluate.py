"""`stylegan evaluate`"""

from json import dumps
from typing import Any, Literal

from stylegan.config.data import DataConfig, Fit
from stylegan.config.evaluation import EvalConfig, Features
from stylegan.config.keys import from_flags
from stylegan.config.schema import Precision
from stylegan.errors import InputError


def evaluate(
    data: str | None = None,
    network: str | None = None,
    images: str | None = None,
    metrics: str = "fid",
    features: Features = "inception",
    weights: str | None = None,
    samples: int | None = None,
    json: bool = False,
    precision: Precision | None = None,
    resolution: str | None = None,
    channels: Literal[1, 3, 4] | None = None,
    fit: Fit | None = None,
    background: str | None = None,
    tfds_split: str | None = None,
    tfds_dir: str | None = None,
    tfds_image_key: str | None = None,
    tfds_label_key: str | None = None,
    range: str | None = None,
    label_table: str | None = None,
) -> None:
    """Score a generator, or a set of images, against real images.

    With --network, the real images are read as in its training, unless a flag says otherwise.

    Args:
        data: The real images: a folder, a zip, an .npz or .npy file, tfds:NAME, or fashion-mnist-2k.
            By default, those that the run was trained on.
        network: The generator: a run folder, RUN:best, a checkpoint, an export, a .pkl or .pt, a URL, or demo.
        images: Images to score in place of a generator's, from any source that --data takes.
        metrics: Any of fid, kid and pr, which is precision and recall, as in fid,kid,pr.
        features: The feature network. Scores compare with papers only for inception.
        weights: A local file of that network's weights. By default they are downloaded.
        samples: The number of images to score. By default 50,000 from a generator, or all of --images.
        json: Print JSON in place of text.
        precision: The generator's. By default as in its training.
        resolution: The size at which --images and --data are compared, as in 256 or 64x32. By default the data's.
        channels: 1 for grey, 3 for RGB, 4 for RGBA. By default the data's.
        fit: How an image of another shape is fitted. By default crop.
        background: The colour behind transparent pixels and in padding. By default white.
        tfds_split: The split of a tfds:NAME data set. By default train.
        tfds_dir: The folder of prepared TFDS data sets.
        tfds_image_key: The TFDS feature that holds the image.
        tfds_label_key: The TFDS feature that holds the label.
        range: The values of black and white in deep or float data, as in 0,4095, or auto.
        label_table: A table of the real images' labels.
    """
    if bool(network) == bool(images):
        raise InputError("Give one thing to score: a generator as --network, or a set of images as --images.")
    if images and precision:
        raise InputError("--precision is a generator's. Leave it out with --images.")
    if images and data is None:
        raise InputError("Give the real images to compare --images with, as --data.")
    reading = {
        "resolution": resolution,
        "channels": channels,
        "fit": fit,
        "background": background,
        "tfds_split": tfds_split,
        "tfds_dir": tfds_dir,
        "tfds_image_key": tfds_image_key,
        "tfds_label_key": tfds_label_key,
        "range": range,
        "label_table": label_table,
    }
    settings: dict[str, Any] = {"metrics": metrics, "features": features, "weights": weights, "samples": samples}
    # Checked here too, so that a mistake does not wait for JAX.
    from_flags(EvalConfig, **settings)
    from_flags(DataConfig, path_flag="data", path="." if data is None else data, **reading)

    from stylegan import runtime
    from stylegan.inference import evaluation

    runtime.start_sampling(groups=runtime.cores())
    with runtime.explaining_out_of_memory("Free the devices of other work, or lower --samples."):
        reals = {"path": data, **reading}
        scores = evaluation.evaluate(network or None, reals, images=images or None, precision=precision, **settings)
    width = max(map(len, scores))
    print(dumps(scores) if json else "\n".join(f"{name:{width}}  {value:.6g}" for name, value in scores.items()))
