"""The built-in pure envs."""

from jaxvec.envs.acrobot import Acrobot
from jaxvec.envs.cartpole import CartPole
from jaxvec.envs.mountain_car import MountainCar, MountainCarContinuous
from jaxvec.envs.pendulum import Pendulum

__all__ = ["Acrobot", "CartPole", "MountainCar", "MountainCarContinuous", "Pendulum"]
