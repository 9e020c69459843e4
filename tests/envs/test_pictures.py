"""Pictures of the classic envs and of host envs, and `record`."""

import math
import sys
from functools import partial

import gym
import gymnasium
import imageio.v2 as imageio
import jax.numpy as jnp
import numpy as np
import pytest
from kit import Counter
from PIL import Image, ImageSequence

import jaxvec as jv
from jaxvec.pictures.canvas import BLUE, ORANGE, Canvas


def where(color, env, *values):
    """Return the mean position of a color, from the middle of the picture, with y pointing up."""
    picture = env.render(env.state_type(*values))
    assert (picture.shape, picture.dtype) == ((160, 240, 3), np.uint8)
    rows, columns = (picture == color).all(-1).nonzero()
    return np.array([columns.mean() - 119.5, 79.5 - rows.mean()])


def test_the_pictures_show_the_state():
    cart = jv.envs.CartPole()
    assert where(BLUE, cart, -2.4, 0, 0, 0)[0] < -100 < 100 < where(BLUE, cart, 2.4, 0, 0, 0)[0]
    assert where(ORANGE, cart, 0, 0, 0.2, 0)[0] > 3

    def direction(*args):
        position = where(*args)
        return np.round(position / np.linalg.norm(position), 1).tolist()

    assert direction(ORANGE, jv.envs.Pendulum(), 0, 0) == [0, 1]
    assert direction(ORANGE, jv.envs.Pendulum(l=5), math.pi / 2, 0) == [-1, 0]
    assert direction(BLUE, jv.envs.Acrobot(), 0, 0, 0, 0) == [0, -1]
    assert direction(ORANGE, jv.envs.Acrobot(), math.pi / 2, math.pi / 2, 0, 0) == [0.9, 0.5]
    for car in (jv.envs.MountainCar(), jv.envs.MountainCarContinuous()):
        assert (where(BLUE, car, 0.5, 0) - where(BLUE, car, -0.5, 0) > 100).all()


@pytest.mark.parametrize("value", [math.nan, math.inf, -1e30])
@pytest.mark.filterwarnings("ignore:invalid value")
def test_a_state_that_has_blown_up_is_still_drawn(value):
    for env in (jv.envs.CartPole(), jv.envs.Pendulum(), jv.envs.Acrobot(), jv.envs.MountainCar()):
        env.render(env.state_type(*[value] * len(env.state_type._fields)))


@pytest.mark.parametrize(
    "make",
    [
        partial(gym.make, "CartPole-v1"),
        partial(gymnasium.make, "CartPole-v1", render_mode="rgb_array"),
    ],
    ids=["legacy", "current"],
)
def test_host_envs_draw_with_no_display(make, monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER"):
        monkeypatch.delenv(name, raising=False)
    with jv.to_gym(jv.from_gym(make, 2, workers=1)) as env:
        env.reset(seed=0)
        first, second = env.render()
    assert env.render_mode == "rgb_array"
    assert first.shape == (400, 600, 3) and (first != second).any()


class Shade(Counter):
    """As bright as the sum of its actions. The size is odd, which video formats do not like."""

    def step(self, key, state, action):
        return state + action, *super().step(key, state, action)[1:]

    def render(self, state):
        return np.full((15, 21, 3), 40 + 50 * state, np.uint8)


@pytest.mark.parametrize("suffix", ["gif", "mp4"])
def test_record(suffix, tmp_path):
    env, path = jv.vectorize(Shade(length=9), 3), tmp_path / "new" / f"film.{suffix}"
    if suffix == "gif":
        jv.record(env, lambda key, obs: jnp.array([1, 0, 1]), path, 0, 3)
        with Image.open(path) as film:
            frames = [np.array(frame.convert("RGB")) for frame in ImageSequence.Iterator(film)]
    else:

        def policy(key, count, ts):
            return count + 1, jnp.array([1, 1, 0]) * (count < 3).astype(int), None

        jv.record(env, policy, path, 0, 3, carry=0, lanes=[0, 2, 1])
        with imageio.get_reader(path) as film:
            frames = list(film.iter_data())
    cells = np.array(frames)[:, 7::15, 10::21, 0].reshape(-1, 4)
    np.testing.assert_allclose(cells, [[x, 40, x, 0] for x in (40, 90, 140, 190)], atol=6)


def test_misuse(tmp_path, monkeypatch):
    def record(env, name):
        jv.record(env, lambda key, obs: env.sample_action(key), tmp_path / name, 0, 1)

    with pytest.raises(ValueError, match=r"\.gif or an \.mp4"):
        record(jv.vectorize(Shade(), 1), "film.avi")
    with pytest.raises(ValueError, match='render_mode="rgb_array"'):
        record(jv.from_gym("CartPole-v1", workers=0), "film.gif")
    assert not list(tmp_path.iterdir())
    monkeypatch.setitem(sys.modules, "PIL", None)
    with pytest.raises(ModuleNotFoundError, match="`render` extra"):
        Canvas((0, 0), 1, 1)
