"""Whether a direction that is found from examples moves their attribute steadily, on seeds that had no part in it.

    python -m benchmarks.directions --positive FOLDER --negative FOLDER

Each seed is moved from -2 to 2. Two judges that the search does not use score each image: DINOv2-small's features, and
the mean colour. Each is scaled so that the negative examples average 0 and the positive ones 1.
"""

import argparse
import time

import jax
import numpy as np

from stylegan.cli.sampling import open_generator
from stylegan.features import load_features
from stylegan.inference.generator import model_of
from stylegan.inference.targets import read_examples

AMOUNTS = -2, -1, 0, 1, 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--network", default="demo-flowers")
    parser.add_argument("--positive", required=True)
    parser.add_argument("--negative", required=True)
    parser.add_argument("--seeds", type=int, default=20)
    arguments = parser.parse_args()
    generator = open_generator(arguments.network, "float32", one_device=True)
    examples = [read_examples(model_of(generator), side) for side in (arguments.positive, arguments.negative)]
    started = time.process_time()
    direction = generator.find_direction(*examples)
    print(f"Found in {time.process_time() - started:.0f} CPU seconds, with compiling.")

    w, network = generator.w(range(1000, 1000 + arguments.seeds)), load_features("dinov2-small")
    moved = [generator.synthesise(generator.edit(w, direction, amount)) for amount in AMOUNTS]
    features, params = jax.jit(network.features), jax.device_put(network.params)
    judges = {
        "DINOv2": lambda pixels: np.concatenate([features(params, np.asarray(image)[None]) for image in pixels]),
        "Colour": lambda pixels: pixels.mean(axis=(1, 2)),
    }
    for name, describe in judges.items():
        positive, negative = (describe(side).mean(axis=0) for side in examples)
        axis = (positive - negative) / np.square(positive - negative).sum()
        scores = np.array([(describe(pixels) - negative) @ axis for pixels in moved])
        rising, ends = (np.diff(scores, axis=0) > 0).mean(), (scores[-1] > scores[0]).mean()
        print(f"{name}: means {scores.mean(axis=1).round(2)}. {rising:.0%} of steps rise, and {ends:.0%} of seeds.")


if __name__ == "__main__":
    main()
