"""Several agents, as dicts and as lanes. The contract suite holds them to a model."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from agents_model import Relay, make_relays
from gymnasium.spaces import Box, Dict, Discrete

import jaxvec as jv

# With action zero in a game of six steps: the returns and lengths of b, a and c.
RETURNS, LENGTHS = [21, 5, 11], [6, 2, 2]


def relays(backend="pure", mode="same_step", games=2):
    return make_relays(backend, mode, [6] * games)


def stand_still(key, obs):
    return jax.tree.map(lambda x: jnp.zeros((len(x), 1)), obs)


def roll(env, steps, seed=0):
    return jv.rollout(env, stand_still, *env.reset(seed), 0, steps)


class Lottery(jv.Env):
    """Says nothing of who is alive. Its observations are draws, and its rewards the actions."""

    agents = ("x", "y")
    observation_space = Dict(x=Box(0, 1, (1,)), y=Box(0, 1, (1,)))
    action_space = observation_space

    def reset(self, key):
        return None, dict(zip("xy", jax.random.uniform(key, (2, 1)), strict=True)), {}

    def step(self, key, state, action):
        obs = self.reset(key)[1]
        return None, obs, {k: x[0] for k, x in action.items()}, obs["x"][0] < 0.3, False, {}


class LateForever(Lottery):
    def reset(self, key):
        return *super().reset(key)[:2], {"alive": {"x": True, "y": False}}

    def step(self, key, state, action):
        return (
            *super().step(key, state, action)[:3],
            False,
            False,
            {"alive": {"x": True, "y": True}},
        )


@pytest.mark.parametrize("seed", [3, [5, 6, 7]])
def test_lanes_play_the_games_that_the_same_seed_gives_without_them(seed, mode):
    games = jv.vectorize(Lottery(), 3, autoreset=mode)
    *_, theirs = roll(games, 12, seed)
    *_, ours = roll(jv.AgentsAsLanes(games), 12, np.repeat(seed, 2).tolist() if seed != 3 else 3)
    np.testing.assert_array_equal(ours.obs.reshape(12, 3, 2), np.dstack([*theirs.obs.values()]))
    np.testing.assert_array_equal(ours.done[:, 1::2], theirs.done)


def test_an_absent_agents_action_cannot_reach_the_env():
    class Meddler(Relay):
        def step(self, key, state, action):
            *results, info = super().step(key, state, action)
            return *results, info | {"heard": action["c"][0]}

    env = jv.vectorize(Meddler(), 1)
    *_, seen = jv.rollout(
        env, lambda *_: dict.fromkeys("abc", jnp.ones((1, 1))), *env.reset(0), 0, 6
    )
    assert seen.info["heard"][:, 0].tolist() == [0, 0, 1, 1, 0, 0]


@pytest.mark.sampled
@pytest.mark.parametrize(
    "stack",
    [
        jv.AgentsAsLanes,
        lambda env: jv.AgentsAsLanes(jv.NormalizeReward(jv.Monitor(env))),
        lambda env: jv.NormalizeReward(jv.Monitor(jv.AgentsAsLanes(env))),
    ],
)
def test_evaluate_scores_each_agents_own_episodes(backend, mode, stack):
    result = jv.evaluate(stack(relays(backend, mode)), stand_still, 0, 12)
    assert (result.returns.tolist(), result.lengths.tolist()) == (RETURNS * 4, LENGTHS * 4)
    assert not result.cut.any()


def test_evaluate_scores_games_by_agent():
    returns = jv.evaluate(relays(), stand_still, 0, 3).returns
    assert [returns[name].tolist() for name in "bac"] == [[total] * 3 for total in RETURNS]


def test_a_cut_ends_the_episodes_of_the_whole_game():
    result = jv.evaluate(jv.AgentsAsLanes(relays(games=1)), stand_still, 0, 6, max_steps=3)
    assert result.lengths.tolist() == [3, 2, 1] * 2
    assert result.cut.tolist() == [True, False, True] * 2


def test_evaluate_does_not_wait_for_ever_for_an_agent_that_never_joins():
    result = jv.evaluate(jv.AgentsAsLanes(jv.vectorize(Relay(1), 1)), stand_still, 0, 3)
    np.testing.assert_array_equal(result.returns, [1, 2, np.nan])
    assert result.cut.tolist() == [False, False, True]


def test_statistics_are_lent_to_another_number_of_games():
    def stack(games):
        return jv.NormalizeObservation(jv.AgentsAsLanes(jv.Monitor(relays(games=games))))

    state, *_ = roll(stack(3), 6)
    result = jv.evaluate(stack(1), stand_still, 0, 3, state=state)
    chex.assert_trees_all_equal(*map(jv.NormalizeObservation.stats, (state, result.state)))
    assert jv.Monitor.stats(result.state)["count"] == 4


@pytest.mark.parametrize("games", [2, 40])
def test_normalizers_count_only_agents_that_are_there(games, tmp_path):
    env = jv.NormalizeReward(jv.NormalizeObservation(relays(games=games)), gamma=0)
    state, *_ = roll(env, 5)
    seen, paid = jv.NormalizeObservation.stats(state), jv.NormalizeReward.stats(state)
    for name, times in {"b": range(6), "a": range(3), "c": range(2, 5)}.items():
        assert seen["count"][name] == games * len(times)
        np.testing.assert_allclose(seen["mean"][name][0], np.mean(times) + 0.25, 1e-5)
        np.testing.assert_allclose(seen["var"][name][0], np.var(times), 1e-5)
    np.testing.assert_allclose(paid["mean"]["a"], 2.5, 1e-3)
    jv.save_stats(tmp_path / "stats.npz", seen)
    chex.assert_trees_all_equal(jv.load_stats(tmp_path / "stats.npz"), jax.device_get(seen))

    shared = jv.NormalizeObservation(jv.AgentsAsLanes(relays(games=games)))
    assert jv.NormalizeObservation.stats(roll(shared, 5)[0])["count"] == games * 12


def test_the_clock_is_the_games_under_lanes_and_the_agents_over_them():
    *_, games = roll(jv.TimeAwareObservation(relays(games=1)), 5)
    *_, lanes = roll(jv.TimeAwareObservation(jv.AgentsAsLanes(relays(games=1))), 5)
    assert games.obs["c"][:, 0, -1].tolist() == [0, 0, 2, 3, 0]
    assert lanes.obs[:, 2, -1].tolist() == [0, 0, 0, 1, 0]


def test_each_lane_gets_a_reward_that_is_the_teams():
    team = jv.TransformReward(relays(games=1), lambda r: sum(r.values()))
    assert roll(jv.AgentsAsLanes(team), 1)[2].reward.tolist() == [[3, 3, 0]]


def test_sharding_changes_nothing(backend, lenient):
    def stack(place):
        return jv.Monitor(
            jv.AgentsAsLanes(place(jv.Monitor(relays(backend), history=1))), history=1
        )

    mesh = jax.sharding.Mesh(jax.devices("cpu")[:2], ("lanes",))
    stacks = (
        stack(lambda x: x),
        stack(lambda x: jv.shard(x, mesh)),
        jv.shard(stack(lambda x: x), mesh),
    )
    runs = [roll(env, 8) for env in stacks]
    chex.assert_trees_all_close(*(jax.device_get((x, jv.Monitor.stats(s))) for s, _, x in runs))


def test_check_env_skips_the_zeros_of_absent_agents(backend):
    def lifted(obs):
        return jax.tree.map(lambda x: x + 20, obs)

    space = Dict({name: Box(10, 30, (2,)) for name in "abc"})
    env = jv.TransformObservation(relays(backend), lifted, space)
    jv.check_env(jv.FrameStack(jv.AgentsAsLanes(env), 2), steps=8)


def test_lanes_can_be_exported(backend):
    with jv.to_baselines(jv.Monitor(jv.AgentsAsLanes(relays(backend)))) as env:
        assert env.reset().shape == (6, 2)
        env.step(np.zeros((6, 1)))
        obs, rewards, dones, infos = env.step(np.zeros((6, 1)))
        assert (rewards.tolist(), dones.tolist()) == ([2, 3, 0] * 2, [False, True, False] * 2)
        assert obs[:3, 0].tolist() == [2.25, 0, 2.25]
        assert (infos[4]["episode"]["r"], infos[4]["terminal_observation"][0]) == (5, 2.25)
        assert [info.get("lap") for info in infos] == [
            None,
            2 if backend == "host" else None,
            None,
        ] * 2
        env.set_attr("length", [3, 3, 3, 5, 5, 5])
        assert list(env.get_attr("length")) == [3, 3, 3, 5, 5, 5]
        with pytest.raises(ValueError, match="lanes of one game"):
            env.set_attr("length", [1, 2, 3, 4, 5, 6])


def test_gymnasium_gets_a_late_joiners_info():
    with jv.to_gym(jv.AgentsAsLanes(jv.vectorize(LateForever(), 1))) as env:
        env.reset()
        *_, info = env.step(np.zeros((2, 1)))
    assert info["alive"].tolist() == info["_alive"].tolist() == [True, True]


def test_misuse_is_refused():
    class Unequal(Lottery):
        action_space = Dict(x=Discrete(2), y=Discrete(3))

    class HalfNamed(Lottery):
        action_space = Discrete(2)

    class Vague(Lottery):
        def reset(self, key):
            return *super().reset(key)[:2], {"alive": jnp.ones(2, bool)}

    class Forgetful(jv.Wrapper):
        def advance(self, state, action, active):
            state, ts = self.env.advance(state, action, active)
            return state, ts.replace(info={})

    with pytest.raises(TypeError, match="has no `agents`"):
        jv.AgentsAsLanes(jv.make("CartPole-v1"))
    with pytest.raises(ValueError, match=r"equal spaces.*TransformAction"):
        jv.AgentsAsLanes(jv.vectorize(Unequal(), 1))
    with pytest.raises(TypeError, match="has no `agents`"):
        jv.AgentsAsLanes(jv.vectorize(HalfNamed(), 1))
    with pytest.raises(ValueError, match="one flag for each of the agents"):
        jv.vectorize(Vague(), 1).reset(0)
    with pytest.raises(ValueError, match=r"dropped info\['alive'\]"):
        Forgetful(relays()).reset(0)
    with pytest.raises(ValueError, match="AgentsAsLanes"):
        jv.to_gym(relays())
