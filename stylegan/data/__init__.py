"""From the user's images to batches: sources, decoding, labels, a cache of decoded pixels, and the batch stream."""

from stylegan.data.dataset import Dataset, open_dataset
from stylegan.data.info import DatasetInfo, OtherDataError
from stylegan.data.one_image import read_image
from stylegan.data.stream import Batch, batches

__all__ = ["Batch", "Dataset", "DatasetInfo", "OtherDataError", "batches", "open_dataset", "read_image"]
