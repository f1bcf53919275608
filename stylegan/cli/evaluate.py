"""`stylegan evaluate`: score a generator or a set of images, and print the scores."""

from json import dumps
from typing import Annotated, Any

import tyro

from stylegan.cli.data_flags import data_config, with_data_flags
from stylegan.cli.sampling import writable_folder
from stylegan.config.evaluation import EvalConfig, Features
from stylegan.config.keys import from_flags
from stylegan.config.metrics import NEAREST_PAIRS, format_score, is_score
from stylegan.config.schema import Precision
from stylegan.errors import InputError

_METRICS_HELP = EvalConfig.model_fields["metrics"].description


@with_data_flags(without=("max_resolution",))
def evaluate(
    data: str | None = None,
    network: str | None = None,
    images: str | None = None,
    metrics: Annotated[str, tyro.conf.arg(help=_METRICS_HELP)] = "fid",
    features: Features = "inception",
    weights: str | None = None,
    samples: int | None = None,
    seed: int = 0,
    repeats: int = 1,
    held_out: str | None = None,
    lpips_weights: str | None = None,
    outdir: str | None = None,
    json: bool = False,
    precision: Precision | None = None,
    **reading: Any,
) -> None:
    """Score a generator, or a set of images, against real images. Each score comes with its standard error.

    With --network, the real images are read as in its training, unless a flag says otherwise.

    Args:
        data: The real images, from any source that training takes. By default, those that the run was trained on.
        network: The generator: a run folder, RUN:best, a checkpoint, an export, a .pkl or .pt, a URL, or demo.
        images: Images to score in place of a generator's, from any source that --data takes.
        features: The feature network. Papers use inception for fid and kid, vgg16 for pr, and dinov2-large.
        weights: A local file of that network's weights. By default they are downloaded.
        samples: The number of images to score. By default all of --images, or 50,000, or 2,000 for copies alone.
        seed: Chooses the samples.
        repeats: The number of draws of samples to average, with the seeds from --seed on.
        held_out: Real images that were not trained on, to calibrate the copy check. It also works without them.
        lpips_weights: A local file of LPIPS's channel weights, for ppl. By default they are downloaded.
        outdir: A folder for the copy check's sheet of nearest pairs.
        json: Print JSON in place of text.
        precision: The generator's. By default as in its training.
    """
    if bool(network) == bool(images):
        raise InputError("Give one thing to score: a generator as --network, or a set of images as --images.")
    if images and precision:
        raise InputError("--precision is a generator's. Leave it out with --images.")
    settings: dict[str, Any] = {"metrics": metrics, "features": features, "weights": weights, "samples": samples}
    settings |= {"seed": seed, "repeats": repeats, "held_out": held_out, "lpips_weights": lpips_weights}
    # Checked here too, so that a mistake does not wait for JAX.
    checks_copies = "copies" in from_flags(EvalConfig, **settings).metrics
    reals = data_config("." if data is None else data, reading, path_flag="data").model_dump(exclude_unset=True)
    if outdir is not None:
        writable_folder(outdir, NEAREST_PAIRS)

    from stylegan import runtime
    from stylegan.console import console
    from stylegan.inference import evaluation

    runtime.start_sampling(groups=runtime.cores())
    with runtime.explaining_out_of_memory("Free the devices of other work, or lower --samples."):
        scores = evaluation.evaluate(
            network or None,
            reals | {"path": data},
            images=images or None,
            precision=precision,
            outdir=outdir,
            **settings,
        )
    if checks_copies and outdir is None:
        console.print("Give --outdir for a sheet of the nearest pairs.")
    names = list(filter(is_score, scores))
    width = max(map(len, names))
    print(dumps(scores) if json else "\n".join(f"{name:{width}}  {format_score(scores, name, 6)}" for name in names))
