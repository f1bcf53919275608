"""Train on Fashion-MNIST without one class, then adapt to ten images of that class, beside plain fine-tuning.

    python benchmarks/few_shot.py runs/few-shot

Both runs use the adapt preset, and differ only in adapt.enabled.
"""

import experiment
import fashion_mnist
import numpy as np
from scipy.spatial.distance import pdist

SHOTS = 10
METHODS = {"false": "Plain fine-tuning", "true": "Adaptation"}


def figures(images: np.ndarray, shots: np.ndarray, unseen: np.ndarray) -> str:
    """Diversity is that of Ojha et al., in pixels: the mean distance between samples that are nearest the same shot."""
    closest, distances = experiment.nearest(images, shots)
    vectors = experiment.vectors(images)
    clusters = [vectors[closest == shot] for shot in range(len(shots))]
    diversity = np.mean([pdist(cluster).mean() for cluster in clusters if len(cluster) > 1])
    return f"{diversity:.2f} | {distances.mean():.2f} | {experiment.pixel_distance(unseen, images):.1f} |"


def main() -> None:
    parser = experiment.options_parser(__doc__)
    parser.add_argument("--held-out", choices=fashion_mnist.CLASSES, default="bag")
    parser.add_argument("--source-steps", type=int, default=2500)
    parser.add_argument("--steps", type=int, default=5000)
    options = parser.parse_args()
    folder, source, period = options.folder, options.folder / "source", options.steps // 5
    images, labels = fashion_mnist.read(options.idx_folder, "train")
    is_held_out = labels == fashion_mnist.CLASSES.index(options.held_out)
    shots, unseen, others = np.split(images[is_held_out], [SHOTS, -experiment.SAMPLES])
    folder.mkdir(parents=True, exist_ok=True)
    np.save(folder / "other classes.npy", images[~is_held_out])
    np.save(folder / "shots.npy", shots)

    flags = "--data.path", folder / "other classes.npy", "--seed", options.seed, "--train.steps", options.source_steps
    experiment.train({source: (*experiment.SMALL, *flags)})
    flags = "--config", "adapt", "--init.source", source, "--data.path", folder / "shots.npy", "--seed", options.seed
    flags = *flags, "--train.steps", options.steps, "--checkpoint.keep_period", period
    experiment.train({folder / title: (*flags, "--adapt.enabled", enabled) for enabled, title in METHODS.items()})

    before = experiment.sample(source, options.source_steps)
    print("| Images | Step | Diversity | To the nearest shot | To unseen images |\n|---|---|---|---|---|")
    print(f"| Other real images of the class | | {figures(others, shots, unseen)}")
    print(f"| The source | 0 | {figures(before, shots, unseen)}")
    panels = {f"The {SHOTS} training images": shots, "The source, which never saw the class": before[:20]}
    for title in METHODS.values():
        for step in range(period, options.steps + 1, period):
            fakes = experiment.sample(folder / title, step)
            print(f"| {title} | {step:,} | {figures(fakes, shots, unseen)}")
        panels[f"{title}, from the same seeds"] = fakes[:20]
    experiment.save_picture(folder / "few-shot.png", panels, columns=SHOTS)


if __name__ == "__main__":
    main()
