"""The classic control envs. Each function takes the env, for its fields, and one lane's state."""

import math
from typing import Any

import numpy as np

from jaxvec.pictures.canvas import BLUE, GREEN, GREY, INK, ORANGE, PAPER, RED, Canvas, moved


def cartpole(env: Any, state: Any) -> np.ndarray:
    edge, pole = float(env.x_threshold), 2 * float(env.length)
    # With no limit on the track, the view follows the cart.
    middle, half = (0.0, edge) if edge < 20 * pole else (state.x, 2.4 * pole)
    canvas = Canvas((middle, pole / 2), 2 * half + 0.6, 1.6 * pole + 0.6)
    canvas.box((middle, -0.3), 8 * (half + pole), 0.04, GREY)
    for end in (-edge, edge):
        canvas.line([(end, -0.3), (end, -0.1)], 0.05, RED)
    canvas.box((state.x, -0.07), 0.64, 0.26, BLUE)
    for wheel in (-0.19, 0.19):
        canvas.disc((state.x + wheel, -0.2), 0.08, INK)
    hinge = (state.x, 0)
    canvas.line([hinge, moved(hinge, (0, pole), -state.theta)], 0.1, ORANGE)
    canvas.disc(hinge, 0.04, INK)
    return canvas.picture()


def pendulum(env: Any, state: Any) -> np.ndarray:
    rod = float(env.l)
    canvas = Canvas((0, 0), 2.6 * rod, 2.6 * rod)
    canvas.disc((0, 0), 1.01 * rod, GREY)
    canvas.disc((0, 0), 0.99 * rod, PAPER)
    canvas.disc((0, rod), 0.06 * rod, GREEN)
    canvas.line([(0, 0), moved((0, 0), (0, rod), state.theta)], 0.16 * rod, ORANGE)
    canvas.disc((0, 0), 0.05 * rod, INK)
    return canvas.picture()


def acrobot(env: Any, state: Any) -> np.ndarray:
    upper, lower = float(env.LINK_LENGTH_1), float(env.LINK_LENGTH_2)
    reach = upper + lower
    canvas = Canvas((0, 0), 2.2 * reach, 2.2 * reach)
    canvas.box((0, 1), 4 * reach, 0.02 * reach, GREEN)
    elbow = moved((0, 0), (0, -upper), state.theta1)
    tip = moved(elbow, (0, -lower), state.theta1 + state.theta2)
    canvas.line([(0, 0), elbow], 0.1 * reach, BLUE)
    canvas.line([elbow, tip], 0.1 * reach, ORANGE)
    for joint in ((0, 0), elbow):
        canvas.disc(joint, 0.03 * reach, INK)
    return canvas.picture()


def mountain_car(env: Any, state: Any) -> np.ndarray:
    def ground(x: Any) -> tuple[float, float]:
        return float(x), 0.45 * float(np.sin(3 * x))

    left, right = float(env.min_position), float(env.max_position)
    canvas = Canvas(((left + right) / 2, 0.08), right - left + 0.2, 1.3)
    xs = np.linspace(left - 0.5, right + 0.5, 100)
    canvas.polygon([(xs[0], -10), *map(ground, xs), (xs[-1], -10)], GREY)

    foot = ground(env.goal_position)
    canvas.polygon([moved(foot, corner) for corner in [(0, 0.2), (0.12, 0.16), (0, 0.12)]], GREEN)
    canvas.line([foot, moved(foot, (0, 0.2))], 0.012, INK)

    car, slope = ground(state.position), math.atan(1.35 * np.cos(3 * state.position))
    canvas.box(moved(car, (0, 0.065), slope), 0.18, 0.06, BLUE, slope)
    canvas.box(moved(car, (-0.01, 0.11), slope), 0.1, 0.04, BLUE, slope)
    for wheel in (-0.05, 0.05):
        canvas.disc(moved(car, (wheel, 0.026), slope), 0.026, INK)
    return canvas.picture()
