"""How far each phase's gradient in half precision lies from that in float32, at a preset's own size, batch and γ.

    python benchmarks/half_precision.py --config paper256 --images 4 --set train.formulation=mixed

A CPU rounds as an accelerator does, but slowly. So only the batch's first `--images` are computed, each with the
weight that it has in the whole batch.
"""

import argparse

from stylegan.doctor.half_precision import gradient_errors
from stylegan.doctor.workload import without_data


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", default="paper256")
    parser.add_argument("--images", type=int, default=4)
    parser.add_argument("--precisions", nargs="+", default=["float16", "bfloat16"])
    parser.add_argument("--phases", nargs="+", help="such as R1; by default all")
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="keys of the config")
    options = parser.parse_args()
    published_backbone = {"feature_d.weights": None}
    settings = without_data(options.config, published_backbone | dict(pair.split("=") for pair in options.set))
    for phase, errors in gradient_errors(settings, options.precisions, options.images, options.phases):
        print(phase, *(f"{precision} {error:.2%}" for precision, error in errors.items()), flush=True)


if __name__ == "__main__":
    main()
