"""Pictures of the grid worlds. Cells are numbered row by row, from the top left."""

from collections.abc import Sequence

import numpy as np

from jaxvec.pictures.canvas import BLUE, GREEN, GREY, INK, ORANGE, PAPER, RED, Canvas, Color, moved

_ICE: Color = (214, 232, 244)
_WATER: Color = (34, 68, 112)
_YELLOW: Color = (226, 190, 50)


class _Grid(Canvas):
    """A canvas on which a cell is one unit wide."""

    def __init__(self, shape: Sequence[int], floor: Color = PAPER) -> None:
        rows, self.columns = shape
        pixels = max(4, min(32, 384 // max(shape)))
        center = (self.columns - 1) / 2, (1 - rows) / 2
        super().__init__(center, self.columns, rows, (self.columns * pixels, rows * pixels), floor)

    def at(self, cell: int, x: float = 0, y: float = 0) -> tuple[float, float]:
        row, column = divmod(int(cell), self.columns)
        return moved((column, -row), (x, y))

    def fill(self, cell: int, color: Color, side: float = 0.94) -> None:
        self.box(self.at(cell), side, side, color)

    def flag(self, cell: int, color: Color = GREEN) -> None:
        self.polygon(
            [self.at(cell, *p) for p in ((-0.2, 0.35), (0.35, 0.15), (-0.2, -0.05))], color
        )
        self.line([self.at(cell, -0.2, -0.35), self.at(cell, -0.2, 0.35)], 0.07, INK)

    def picture_with_agent(self, cell: int) -> np.ndarray:
        self.disc(self.at(cell), 0.3, ORANGE)
        return self.picture()


def frozen_lake(tiles: np.ndarray, agent: int) -> np.ndarray:
    grid = _Grid(tiles.shape)
    for cell, letter in enumerate(map(chr, tiles.flat)):
        grid.fill(cell, GREY if letter == "S" else _ICE)
        if letter == "H":
            grid.disc(grid.at(cell), 0.42, _WATER)
        elif letter == "G":
            grid.flag(cell)
    return grid.picture_with_agent(agent)


def cliff_walking(shape: tuple[int, int], start: int, goal: int, agent: int) -> np.ndarray:
    grid = _Grid(shape, GREY)
    for cell in range(shape[0] * shape[1]):
        grid.fill(cell, INK if start < cell < goal else PAPER)
    grid.flag(goal)
    return grid.picture_with_agent(agent)


def maze(walls: np.ndarray, agent: int, goal: int) -> np.ndarray:
    grid = _Grid(walls.shape)
    for cell in np.flatnonzero(walls).tolist():
        grid.fill(cell, INK, 1)
    grid.flag(goal)
    return grid.picture_with_agent(agent)


def taxi(
    shape: tuple[int, int],
    stands: Sequence[int],
    walled_to_the_east: Sequence[int],
    cell: int,
    passenger: int,
    destination: int,
) -> np.ndarray:
    grid = _Grid(shape, GREY)
    colors = dict(zip(stands, (RED, GREEN, _YELLOW, BLUE), strict=True))
    for place in range(shape[0] * shape[1]):
        grid.fill(place, colors.get(place, PAPER))
        grid.fill(place, PAPER, 0.76)
    for place in walled_to_the_east:
        grid.line([grid.at(place, 0.5, -0.5), grid.at(place, 0.5, 0.5)], 0.12, INK)
    grid.flag(stands[destination], colors[stands[destination]])
    grid.box(grid.at(cell, 0, -0.1), 0.72, 0.32, ORANGE)
    for x in (-0.2, 0.2):
        grid.disc(grid.at(cell, x, -0.28), 0.09, INK)
    # A passenger who waits stands in a corner, where the taxi does not hide them.
    place, x = (stands[passenger], 0.25) if passenger < len(stands) else (cell, 0)
    grid.disc(grid.at(place, x, 0.28), 0.1, INK)
    grid.box(grid.at(place, x, 0.05), 0.2, 0.24, INK)
    return grid.picture()
