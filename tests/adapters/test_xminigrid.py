import chex
import jax
import jax.numpy as jnp
import pytest
import xminigrid
from parity import assert_close, assert_draws, assert_traces, beside_own_loop
from variants import by_family
from xminigrid import wrappers
from xminigrid.core.goals import AgentOnPositionGoal

import jaxvec as jv

pytestmark = pytest.mark.usefixtures("lenient")


def family(id):
    return id.split("-")[1].split("S")[0]


@pytest.mark.parametrize("id", by_family(xminigrid.registered_environments(), family))
def test_every_env_fits_the_engine(id):
    assert_traces(jv.from_xminigrid(*xminigrid.make(id)))


def test_steps_are_its_own_and_its_other_wrappers_stay():
    env, params = xminigrid.make("MiniGrid-EmptyRandom-5x5", max_steps=20)
    env = wrappers.DirectionObservationWrapper(env)

    def reset(key):
        first = env.reset(params, key)
        return first, first.observation

    def step(_, state, action):
        new = env.step(params, state, action)
        return (
            new,
            new.observation,
            new.last(),
            (new.observation, new.reward, new.last(), new.discount == 0),
        )

    model = jv.from_xminigrid(wrappers.GymAutoResetWrapper(env), params)
    ts, obs, results = beside_own_loop(model, 100, reset, step)
    assert_close((ts.obs, ts.final_obs, ts.reward, ts.done, ts.terminated), (obs, *results))
    assert ts.terminated.any() and (ts.truncated & ~ts.terminated).any()


def test_lanes_can_differ_in_their_ruleset():
    native, params = xminigrid.make("XLand-MiniGrid-R1-9x9")

    def with_goal(place):
        goal = AgentOnPositionGoal(position=jnp.array([place, 1])).encode()
        return params.replace(ruleset=params.ruleset.replace(goal=goal))

    env = jv.vectorize(jv.from_xminigrid(native, params), 3)
    state, _ = env.reset(0, fields={"params": jax.vmap(with_goal)(jnp.arange(3))})
    assert env.env_state(state).state.goal_encoding[:, 1].tolist() == [0, 1, 2]


def test_it_draws_and_can_be_sharded():
    """Its state has empty arrays, which XLA's partitioner cannot take as inputs."""

    def run(env):
        return jax.device_get(env.step(env.reset(0)[0], env.sample_action(0))[1])

    model = jv.from_xminigrid(*xminigrid.make("MiniGrid-DoorKey-5x5"))
    assert_draws(model)
    env, mesh = jv.vectorize(model, 4), jax.sharding.Mesh(jax.devices("cpu")[:2], ("lanes",))
    chex.assert_trees_all_equal(run(jv.shard(env, mesh)), run(env))
