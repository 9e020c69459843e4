"""Lets drawing libraries work on a machine with no display."""

import ctypes.util
import os
import sys
from functools import cache


@cache
def allow_drawing() -> None:
    """Choose off-screen drivers, unless there is a display or the user has chosen."""
    if sys.platform != "linux" or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"):
        return
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    if "mujoco" in sys.modules and "MUJOCO_GL" not in os.environ:
        has_osmesa = ctypes.util.find_library("OSMesa") and not ctypes.util.find_library("EGL")
        os.environ["MUJOCO_GL"] = "osmesa" if has_osmesa else "egl"
