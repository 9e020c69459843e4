"""A picture of a Blackjack table."""

import numpy as np

from jaxvec.pictures.canvas import BLUE, PAPER, Canvas, Color

_FELT: Color = (38, 110, 76)


def blackjack(total: int, showing: int, usable_ace: int) -> np.ndarray:
    """Draw what the player observes, and no more."""
    canvas = Canvas((0, 0), 6, 4, background=_FELT)
    canvas.text((-1.7, 0.9), "Dealer", 0.45, PAPER)
    for x in (0.2, 1.5):
        canvas.box((x, 0.9), 1.1, 1.5, PAPER)
    canvas.text((0.2, 0.9), "A" if showing == 1 else str(showing), 0.7)
    canvas.box((1.5, 0.9), 0.9, 1.3, BLUE)
    canvas.text((-1.7, -0.9), "Player", 0.45, PAPER)
    canvas.text((0.85, -0.9), str(total), 1.0, PAPER)
    if usable_ace or total > 21:
        canvas.text((0.85, -1.6), "usable ace" if usable_ace else "bust", 0.35, PAPER)
    return canvas.picture()
