"""MO-Gymnasium's reward vectors, beside its own loop."""

import gymnasium
import jax
import mo_gymnasium
import numpy as np
import pytest
from kit import play, scan
from mo_gymnasium.wrappers import LinearReward
from mo_gymnasium.wrappers.vector import MOSyncVectorEnv

import jaxvec as jv


def treasure():
    return mo_gymnasium.make("deep-sea-treasure-v0")


@pytest.mark.parametrize(("id", "workers"), [("deep-sea-treasure-v0", 0), ("mo-mountaincar-v0", 2)])
def test_steps_are_its_own(id, workers):
    with jv.from_gym(id, 2, workers=workers, max_episode_steps=5) as env:
        actions = np.asarray(jax.vmap(env.sample_action)(np.arange(16)))
        _, ts = jax.device_get(scan(env, env.reset([3, 4])[0], actions))
    assert (ts.truncated & ~ts.terminated).any()
    for lane, seed in enumerate([3, 4]):
        theirs = mo_gymnasium.make(id, max_episode_steps=5)
        assert env.single_reward_space == theirs.unwrapped.reward_space
        theirs.reset(seed=seed)
        for t, action in enumerate(actions[:, lane]):
            obs, *outcome, _ = theirs.step(action)
            ours = [x[t, lane] for x in (ts.final_obs, ts.reward, ts.terminated, ts.truncated)]
            np.testing.assert_equal(ours, [obs, *outcome])
            np.testing.assert_equal(ts.obs[t, lane], theirs.reset()[0] if any(outcome[1:]) else obs)


@pytest.mark.parametrize(
    "reduce",
    [
        lambda env: LinearReward(env, np.ones(2)),
        lambda env: gymnasium.wrappers.TransformReward(env, sum),
    ],
)
def test_an_env_that_a_wrapper_has_reduced_has_one_reward(reduce):
    with jv.from_gym(lambda: reduce(treasure()), workers=0) as env:
        assert play(env, 1)[1].reward.tolist() == [[-1]]


def test_its_vector_env_is_taken_as_it_is():
    with jv.from_gym(MOSyncVectorEnv([treasure] * 2)) as env:
        assert play(env, 1)[1].reward.tolist() == [[[0, -1]] * 2]
