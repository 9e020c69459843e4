"""A surface to draw on in an env's own units, with y pointing up."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from jaxvec.support import extras

Point = tuple[Any, Any]
Color = tuple[int, int, int]

PAPER: Color = (250, 249, 245)
INK: Color = (45, 52, 64)
GREY: Color = (200, 203, 208)
BLUE: Color = (58, 118, 190)
ORANGE: Color = (232, 140, 48)
GREEN: Color = (70, 160, 100)
RED: Color = (205, 72, 66)

# Width and height, in pixels.
SIZE = (240, 160)

# Pillow draws hard edges, so it draws this many times too large, and the picture is shrunk.
_OVERSAMPLING = 3


class Canvas:
    """Shows at least `width` by `height` units around `center`, at one scale in both directions."""

    def __init__(
        self,
        center: Point,
        width: float,
        height: float,
        size: tuple[int, int] = SIZE,
        background: Color = PAPER,
    ) -> None:
        with extras.needs("render"):
            from PIL import Image, ImageDraw

        pixels = size[0] * _OVERSAMPLING, size[1] * _OVERSAMPLING
        self._image = Image.new("RGB", pixels, background)
        self._draw = ImageDraw.Draw(self._image)
        self._center = float(center[0]), float(center[1])
        self._scale = min(pixels[0] / float(width), pixels[1] / float(height))

    def polygon(self, corners: Iterable[Point], color: Color) -> None:
        self._draw.polygon([self._pixel(corner) for corner in corners], color)

    def box(
        self, center: Point, width: float, height: float, color: Color, angle: float = 0.0
    ) -> None:
        """Draw a rectangle, turned counterclockwise about its center."""
        corners = [(-1, -1), (1, -1), (1, 1), (-1, 1)]
        self.polygon(
            (moved(center, (x * width / 2, y * height / 2), angle) for x, y in corners), color
        )

    def disc(self, center: Point, radius: float, color: Color) -> None:
        (x, y), reach = self._pixel(center), self._length(radius)
        self._draw.ellipse((x - reach, y - reach, x + reach, y + reach), color)

    def line(self, points: Iterable[Point], thickness: float, color: Color) -> None:
        """Draw a path with round ends and corners."""
        points = list(points)
        width = max(1, round(self._length(thickness)))
        self._draw.line([self._pixel(point) for point in points], color, width)
        for point in points:
            self.disc(point, thickness / 2, color)

    def text(self, center: Point, text: str, height: float, color: Color = INK) -> None:
        size = max(1, round(self._length(height)))
        self._draw.text(self._pixel(center), text, color, anchor="mm", font_size=size)

    def picture(self) -> np.ndarray:
        """Return `uint8[H, W, 3]`, with a thin frame to set it apart in a grid."""
        corner = (self._image.width - 1, self._image.height - 1)
        self._draw.rectangle([(0, 0), corner], outline=GREY, width=_OVERSAMPLING)
        return np.array(self._image.reduce(_OVERSAMPLING))

    def _pixel(self, point: Point) -> tuple[float, float]:
        x, y = ((float(a) - b) * self._scale for a, b in zip(point, self._center, strict=True))
        return _bounded(self._image.width / 2 + x), _bounded(self._image.height / 2 - y)

    def _length(self, units: float) -> float:
        return _bounded(abs(float(units)) * self._scale)


def moved(origin: Point, offset: Point, angle: float = 0.0) -> Point:
    """Return `origin` plus `offset`, which is first turned counterclockwise."""
    cos, sin = (math.cos(angle), math.sin(angle)) if math.isfinite(angle) else (math.nan,) * 2
    x, y = map(float, offset)
    return float(origin[0]) + x * cos - y * sin, float(origin[1]) + x * sin + y * cos


def _bounded(pixels: float) -> float:
    """Keep a simulation that has blown up out of sight, and within Pillow's integers."""
    return pixels if abs(pixels) < 1e5 else math.copysign(1e5, pixels)
