"""Images and labels from folders, arrays and tensorflow-datasets. Knows no model."""

from hxzoo.data.augment import Augment
from hxzoo.data.dataset import Dataset, load
from hxzoo.data.images import SAMPLE_PHOTO, as_images, read_image

__all__ = ["SAMPLE_PHOTO", "Augment", "Dataset", "as_images", "load", "read_image"]
