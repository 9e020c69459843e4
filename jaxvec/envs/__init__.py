"""The built-in pure envs."""

from jaxvec.envs.acrobot import Acrobot
from jaxvec.envs.blackjack import Blackjack
from jaxvec.envs.cartpole import CartPole
from jaxvec.envs.cliff_walking import CliffWalking
from jaxvec.envs.frozen_lake import FrozenLake
from jaxvec.envs.maze import Maze
from jaxvec.envs.mountain_car import MountainCar, MountainCarContinuous
from jaxvec.envs.pendulum import Pendulum
from jaxvec.envs.taxi import Taxi

__all__ = [
    "Acrobot",
    "Blackjack",
    "CartPole",
    "CliffWalking",
    "FrozenLake",
    "Maze",
    "MountainCar",
    "MountainCarContinuous",
    "Pendulum",
    "Taxi",
]
