"""Programs that were written for gymnax and Flax."""

import re
from pathlib import Path

import flax
import gymnax_style
import jax
import numpy as np
import pgx
import pytest
import rejax
from gymnax.environments import spaces
from gymnax.wrappers import FlattenObservationWrapper, LogWrapper

import jaxvec as jv

pytestmark = pytest.mark.usefixtures("lenient")

KEYS = jax.random.split(jax.random.key(0), 2)


@pytest.mark.optimized
def test_rejax_learns_cartpole_under_vmap_over_seeds():
    env, params = jv.to_gymnax(jv.make("CartPole-v1"))
    settings = {"total_timesteps": 65536, "eval_freq": 65536, "learning_rate": 1e-3}
    ppo = rejax.PPO.create(
        env=env, env_params=params, num_envs=16, skip_initial_evaluation=True, **settings
    )
    _, (_, returns) = jax.jit(jax.vmap(ppo.train))(KEYS)
    assert returns[:, -1].mean(1).min() > 300


@pytest.mark.optimized
def test_a_gymnax_style_ppo_learns_on_host_hopper():
    # Random play scores about 20.
    assert gymnax_style.main(["--gym", "--env=Hopper-v5", "--steps=40000"]) > 150


def test_gymnaxs_own_wrappers_take_a_pgx_game():
    game = jv.vectorize(jv.from_pgx(pgx.make("minatar-breakout")), 1)
    env, params = jv.to_gymnax(game, six_values=True)
    env = LogWrapper(FlattenObservationWrapper(env))

    def play(key):
        def step(state, _):
            obs, state, *_, info = env.step(key, state, 0, params)
            return state, (obs, info["returned_episode"], info["returned_episode_lengths"])

        return jax.lax.scan(step, env.reset(key, params)[1], length=40)[1]

    obs, ended, lengths = jax.jit(jax.vmap(play))(KEYS)
    assert obs.shape == (2, 40, *env.observation_space(params).shape) == (2, 40, 400)
    first = ended[0].argmax()
    assert lengths[0, first] == first + 1 > 1 and env.num_actions == 3


def test_the_spaces_are_gymnaxs():
    env, params = jv.to_gymnax(jv.make("Maze-v0"))
    assert isinstance(env.action_space(params), spaces.Discrete)
    assert env.observation_space(params).contains(env.reset(KEYS[0], params)[0])


def test_flax_saves_a_state():
    env = jv.NormalizeObservation(jv.Monitor(jv.make("CartPole-v1", 2), history=2))
    stepped = env.step(env.reset(0)[0], [0, 1])
    loaded = flax.serialization.from_bytes(env.reset(1), flax.serialization.to_bytes(stepped))
    np.testing.assert_array_equal(*(env.step(x[0], [1, 1])[1].obs for x in (stepped, loaded)))


def test_the_manuals_nnx_policy_drops_out():
    page, names = Path(__file__).parents[2] / "docs" / "training.md", {}
    exec("\n".join(re.findall(r"```py(?:thon)?\n(.*?)```", page.read_text(), re.DOTALL)), names)
    assert len(np.unique(names["policy"](KEYS[0], np.ones((64, 4))))) == 2
