"""Lays the pictures of several lanes out as one."""

import math
from typing import Any

import numpy as np


def tile(pictures: Any) -> np.ndarray:
    """Fill a nearly square grid row by row, as Baselines does. Spare cells are black."""
    count, height, width, channels = np.shape(pictures)
    rows = math.ceil(math.sqrt(count))
    columns = math.ceil(count / rows)
    grid = np.zeros((rows, height, columns, width, channels), np.uint8)
    for index, picture in enumerate(pictures):
        grid[index // columns, :, index % columns] = picture
    return grid.reshape(rows * height, columns * width, channels)
