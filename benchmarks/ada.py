"""Train on 200 Fashion-MNIST images with and without ADA, and compare both with the 10,000 unseen test images.

python benchmarks/ada.py runs/ada
"""

import experiment
import fashion_mnist
import numpy as np

IMAGES = 200
MODES = {"none": "Without ADA", "ada": "With ADA"}


def main() -> None:
    parser = experiment.options_parser(__doc__)
    parser.add_argument("--steps", type=int, default=4000)
    options = parser.parse_args()
    training, unseen = (fashion_mnist.read(options.idx_folder, split)[0] for split in ("train", "t10k"))
    training, data, period = training[:IMAGES], options.folder / "images.npy", options.steps // 4
    options.folder.mkdir(parents=True, exist_ok=True)
    np.save(data, training)

    # At its default speed, p would need ten times this run's length to get anywhere.
    flags = *experiment.SMALL, "--data.path", data, "--seed", options.seed, "--augment.kimg", 20
    flags = *flags, "--train.steps", options.steps, "--checkpoint.keep_period", period
    experiment.train({options.folder / mode: (*flags, "--augment.mode", mode) for mode in MODES})

    print("| Run | Step | Distance to unseen images | Mean sign of real logits | p |\n|---|---|---|---|---|")
    print(f"| The {IMAGES} images | | {experiment.pixel_distance(unseen, training):.1f} | | |")
    panels = {f"Some of the {IMAGES} training images": training[:12]}
    for mode, title in MODES.items():
        for step in range(period, options.steps + 1, period):
            fakes = experiment.sample(options.folder / mode, step)
            sign, p = (experiment.recent_mean(options.folder / mode, key, step) for key in ("signs/real", "augment/p"))
            print(f"| {title} | {step:,} | {experiment.pixel_distance(unseen, fakes):.1f} | {sign:.2f} | {p:.2f} |")
        panels[title] = fakes[:36]
    experiment.save_picture(options.folder / "ada.png", panels, columns=12)


if __name__ == "__main__":
    main()
