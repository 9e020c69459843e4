"""Shows pictures on the screen."""

from typing import Any

import numpy as np

from jaxvec.support import extras
from jaxvec.support.screenless import allow_drawing


class Window:
    """Opens at the first picture. With no display, it shows nothing and does not fail."""

    def __init__(self) -> None:
        self._display: Any = None
        self._dismissed = False

    def show(self, picture: np.ndarray) -> bool:
        """Show `uint8[H, W, 3]`, and return False once the user has closed the window."""
        if self._dismissed:
            return False
        allow_drawing()
        with extras.needs("render"):
            import pygame

        self._display = pygame.display
        surface = pygame.surfarray.make_surface(picture.swapaxes(0, 1))
        screen = pygame.display.get_surface()
        if screen is None or screen.get_size() != surface.get_size():
            screen = pygame.display.set_mode(surface.get_size())
            pygame.display.set_caption("jaxvec")
        screen.blit(surface, (0, 0))
        pygame.display.flip()
        if any(event.type == pygame.QUIT for event in pygame.event.get()):
            self.close()
        return not self._dismissed

    def __reduce__(self) -> tuple[Any, ...]:
        return Window, ()

    def close(self) -> None:
        self._dismissed = True
        if self._display:
            self._display.quit()
