"""The built-in envs, as plain data: Gymnasium learns their ids without JAX being imported."""

from typing import Any

# For each id: the class in `jaxvec.envs`, the time limit, and the fields that differ.
BUILT_IN: dict[str, tuple[str, int | None, dict[str, Any]]] = {
    "Acrobot-v1": ("Acrobot", 500, {}),
    "Blackjack-v1": ("Blackjack", None, {"sab": True}),
    "CartPole-v1": ("CartPole", 500, {}),
    "CliffWalking-v1": ("CliffWalking", None, {}),
    "CliffWalkingSlippery-v1": ("CliffWalking", None, {"is_slippery": True}),
    "FrozenLake-v1": ("FrozenLake", 100, {}),
    "FrozenLake8x8-v1": ("FrozenLake", 200, {"map_name": "8x8"}),
    "Maze-v0": ("Maze", 200, {}),
    "MountainCar-v0": ("MountainCar", 200, {}),
    "MountainCarContinuous-v0": ("MountainCarContinuous", 999, {}),
    "Pendulum-v1": ("Pendulum", 200, {}),
    "Taxi-v4": ("Taxi", 200, {}),
}
# The mean return at which Gymnasium counts an env as solved.
REWARD_THRESHOLDS = {
    "Acrobot-v1": -100.0,
    "CartPole-v1": 475.0,
    "FrozenLake-v1": 0.7,
    "FrozenLake8x8-v1": 0.85,
    "MountainCar-v0": -110.0,
    "MountainCarContinuous-v0": 90.0,
    "Taxi-v4": 8.0,
}
