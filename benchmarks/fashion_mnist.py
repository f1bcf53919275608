"""Write the whole Fashion-MNIST training set as one array file, padded to 32 px with black like the embedded sample.

    python benchmarks/fashion_mnist.py fashion-mnist.npz

It reads the original files, which Debian's dataset-fashion-mnist installs.
"""

import argparse
import gzip
from pathlib import Path

import numpy as np

DEBIAN_FOLDER = Path("/usr/share/datasets/fashion-mnist")
CLASSES = "t-shirt", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "ankle-boot"


def read(folder: Path, split: str) -> tuple[np.ndarray, np.ndarray]:
    """The images, uint8 [N, 32, 32], and the labels of `train` or `t10k`."""

    def numbers(kind: str, header_bytes: int) -> np.ndarray:
        content = gzip.decompress((folder / f"{split}-{kind}-ubyte.gz").read_bytes())
        return np.frombuffer(content[header_bytes:], np.uint8)

    images = numbers("images-idx3", 16).reshape(-1, 28, 28)
    return np.pad(images, [(0, 0), (2, 2), (2, 2)]), numbers("labels-idx1", 8)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("output", type=Path)
    parser.add_argument("--idx-folder", type=Path, default=DEBIAN_FOLDER)
    options = parser.parse_args()
    images, labels = read(options.idx_folder, "train")
    np.savez(options.output, images=images, labels=labels, class_names=CLASSES)


if __name__ == "__main__":
    main()
