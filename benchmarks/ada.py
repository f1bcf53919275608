"""Train on 200 Fashion-MNIST images with and without ADA, and compare both with the 10,000 unseen test images.

python benchmarks/ada.py runs/ada
"""

import experiment
import fashion_mnist
import numpy as np

IMAGES = 200
# The rate and R1 weight of the cifar10 preset, since an R1 as strong as the quickstart's also fights overfitting.
# At its default speed, p would need several times this run's length to reach 1.
SETTINGS = "--train.lr", 0.0025, "--train.r1_gamma", 0.01, "--augment.kimg", 20
MODES = {"none": "Without ADA", "ada": "With ADA"}


def main() -> None:
    parser = experiment.options_parser(__doc__)
    parser.add_argument("--steps", type=int, default=20_000)
    options = parser.parse_args()
    images, unseen = (fashion_mnist.read(options.idx_folder, split)[0] for split in ("train", "t10k"))
    training, others = images[:IMAGES], images[-experiment.SAMPLES :]
    data, period = options.folder / "images.npy", options.steps // 5
    options.folder.mkdir(parents=True, exist_ok=True)
    np.save(data, training)

    flags = *experiment.SMALL, *SETTINGS, "--data.path", data, "--seed", options.seed
    flags = *flags, "--train.steps", options.steps, "--checkpoint.keep_period", period
    experiment.train({options.folder / mode: (*flags, "--augment.mode", mode) for mode in MODES})

    def figures(images: np.ndarray) -> str:
        return f"{experiment.pixel_distance(unseen, images):.1f} | {experiment.nearest(images, training)[1].mean():.2f}"

    print("| Images | Step | To unseen images | To the nearest training image | Mean sign of real logits | p |")
    print(f"|---|---|---|---|---|---|\n| Other real images | | {figures(others)} | | |")
    print(f"| The {IMAGES} training images | | {figures(training)} | | |")
    panels = {f"Some of the {IMAGES} training images": training[:12]}
    for mode, title in MODES.items():
        for step in range(period, options.steps + 1, period):
            fakes = experiment.sample(options.folder / mode, step)
            sign, p = (experiment.recent_mean(options.folder / mode, key, step) for key in ("signs/real", "augment/p"))
            print(f"| {title} | {step:,} | {figures(fakes)} | {sign:.2f} | {p:.2f} |")
        panels[title] = fakes[:36]
    experiment.save_picture(options.folder / "ada.png", panels, columns=12)


if __name__ == "__main__":
    main()
