"""The built-in envs, as plain data: Gymnasium learns their ids without JAX being imported."""

from typing import Any

# For each id: the class in `jaxvec.envs`, the time limit, and the fields that differ.
BUILT_IN: dict[str, tuple[str, int | None, dict[str, Any]]] = {
    "Acrobot-v1": ("Acrobot", 500, {}),
    "CartPole-v1": ("CartPole", 500, {}),
    "MountainCar-v0": ("MountainCar", 200, {}),
    "MountainCarContinuous-v0": ("MountainCarContinuous", 999, {}),
    "Pendulum-v1": ("Pendulum", 200, {}),
}
