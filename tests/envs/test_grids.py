"""The grid worlds and Blackjack against Gymnasium's, and the mazes."""

from collections import Counter

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import ndimage, stats

import jaxvec as jv
from jaxvec.compiler import tuned
from jaxvec.envs import FrozenLake

TWO_STARTS = ["SFHFF", "FFFHG", "GHFFS"]
LARGE = ["S" + "F" * 29, *["FFHFFF" * 5, "FFFFHG" * 5] * 9]
TABULAR = [
    ("FrozenLake-v1", {}),
    ("FrozenLake8x8-v1", {}),
    ("FrozenLake-v1", {"desc": LARGE, "is_slippery": False}),
    ("FrozenLake-v1", {"desc": TWO_STARTS, "success_rate": 0.7, "reward_schedule": (5, -2, -1)}),
    ("CliffWalking-v1", {}),
    ("CliffWalkingSlippery-v1", {}),
    ("Taxi-v4", {}),
    ("Taxi-v4", {"is_rainy": True, "rainy_probability": 0.6}),
]
DRAWS = 40


def merged(rows):
    """Return the chance of each `(obs, reward, terminated)` that has any."""
    chances = Counter()
    for chance, *outcome in rows:
        chances[tuple(outcome)] += chance
    return +chances


@pytest.mark.parametrize(("id", "fields"), TABULAR)
def test_every_transition_is_gymnasiums(id, fields):
    env, theirs = jv.make(id, **fields), gymnasium.make(id, **fields)
    assert env.single_observation_space == theirs.observation_space
    assert env.single_action_space == theirs.action_space
    assert env.max_episode_steps == theirs.spec.max_episode_steps
    model, theirs = env.model, theirs.unwrapped
    pairs = np.indices((len(theirs.P), theirs.action_space.n), np.int32).reshape(2, -1)

    @jax.jit
    def survey(keys):
        def step(key, obs, action):
            return model.step(key, model.state_from(obs), action)[1:]

        steps = tuned(jax.vmap(jax.vmap(step, (0, None, None))))(keys, *pairs)
        return jax.vmap(model.transitions)(*pairs), steps

    keys = jax.random.split(jax.random.key(0), (pairs.shape[1], DRAWS))
    table, (obs, reward, terminated, truncated, info) = jax.device_get(survey(keys))
    assert not truncated.any()
    steps, statistic, freedom = (info["prob"], obs, reward, terminated), 0, 0
    for n, (state, action) in enumerate(pairs.T.tolist()):
        rows = theirs.P[state][action]
        expected = merged(rows)
        ours = merged(zip(*(column[n].tolist() for column in table), strict=True))
        assert ours.keys() == expected.keys()
        assert all(abs(ours[outcome] - chance) < 1e-6 for outcome, chance in expected.items())

        # `step` draws from those rows, and reports the drawn one's chance.
        drawn = list(zip(*(column[n].tolist() for column in steps), strict=True))
        assert {(round(p, 6), *rest) for p, *rest in drawn} <= {
            (round(p, 6), *rest) for p, *rest in rows
        }
        counts = Counter(row[1:] for row in drawn)
        statistic += sum((counts[o] - DRAWS * p) ** 2 / (DRAWS * p) for o, p in expected.items())
        freedom += len(expected) - 1
    assert freedom == 0 or stats.chi2.sf(statistic, freedom) > 1e-3
    if id == "Taxi-v4":
        masks = np.array([theirs.action_mask(state) for state in range(500)])
        np.testing.assert_array_equal(info["action_mask"], masks[obs], strict=True)


@pytest.mark.parametrize(
    ("id", "fields"),
    [TABULAR[0], TABULAR[3], TABULAR[4], TABULAR[6]],
)
def test_starts_are_gymnasiums(id, fields):
    _, obs, info = jax.jit(tuned(jax.vmap(jv.make(id, **fields).model.reset)))(
        jax.random.split(jax.random.key(0), 9000)
    )
    theirs = gymnasium.make(id, **fields).unwrapped
    chances = theirs.initial_state_distrib
    counts = np.bincount(obs, minlength=len(chances))
    np.testing.assert_array_equal(counts > 0, chances > 0)
    assert not stats.chisquare(counts[counts > 0], 9000 * chances[counts > 0]).pvalue < 1e-3
    assert info.keys() == theirs.reset()[1].keys()
    assert (info["prob"] == 1).all()


def test_taxis_mask_goes_with_its_observation_at_a_boundary():
    env, theirs = jv.make("Taxi-v4", 64, max_episode_steps=1), gymnasium.make("Taxi-v4").unwrapped
    _, ts = env.step(env.reset(0)[0], np.arange(64) % 6)
    for obs, info in [(ts.obs, ts.obs_info), (ts.final_obs, ts.info)]:
        masks = [theirs.action_mask(state) for state in obs.tolist()]
        np.testing.assert_array_equal(info["action_mask"], masks)


def test_a_fickle_passenger_changes_destination_once_on_the_first_move():
    model = jv.envs.Taxi(fickle_passenger=True)

    def ride(keys):
        state = model.reset(keys[0])[0]._replace(cell=0, passenger=0, destination=1)
        state, destinations = jax.tree.map(jnp.asarray, state), []
        for key, action in zip(keys[1:], [4, 1, 0, 0], strict=True):  # Board, bump, drive, drive.
            state = model.step(key, state, action)[0]
            destinations.append(state.destination)
        return destinations

    keys = jax.random.split(jax.random.key(0), (5000, 5))
    boarded, bumped, moved, later = map(np.asarray, jax.jit(jax.vmap(ride))(keys))
    assert (boarded == 1).all() and (bumped == 1).all() and (later == moved).all()
    assert stats.chisquare(np.bincount(moved), [500, 3500, 500, 500]).pvalue > 1e-3


def test_each_lane_can_have_its_own_map():
    maps = [["SG", "HH"], ["SH", "GH"], ["GH", "SF"], ["HH", "SG"]]
    env = jv.make("FrozenLake-v1", 4, desc=maps[0], is_slippery=False)
    state, start = env.reset(0, fields={"desc": FrozenLake.encode(maps)})
    assert start.obs.tolist() == [0, 0, 2, 2]
    state, ts = env.step(state, np.full(4, 2))
    assert ts.reward.tolist() == [1, 0, 0, 1]
    assert ts.terminated.tolist() == [True, True, False, True]
    assert ts.obs.tolist() == [0, 0, 3, 2]
    assert len({picture.tobytes() for picture in env.render(state)}) == 4
    with pytest.raises(ValueError, match=r"shape \(3, 5\).*map_name"):
        env.reset(0, fields={"desc": FrozenLake.encode([TWO_STARTS] * 4)})


def test_a_traced_map_keeps_its_space():
    def cells(model):
        return jv.vectorize(model, 1).single_observation_space.n

    assert jax.jit(cells)(FrozenLake(desc=TWO_STARTS)) == 15
    assert cells(FrozenLake().replace(map_name="8x8")) == cells(FrozenLake(map_name=None)) == 64


@pytest.mark.parametrize(
    ("id", "fields", "words"),
    [
        ("FrozenLake-v1", {"desc": ["SF", "G"]}, "equally long rows"),
        ("FrozenLake-v1", {"desc": ["SX", "FG"]}, "letters S, F, H and G"),
        ("FrozenLake-v1", {"desc": "SFFG"}, "list of equally long rows"),
        ("FrozenLake-v1", {"desc": ["FF", "FG"]}, "needs an S"),
        ("FrozenLake-v1", {"desc": [TWO_STARTS] * 2}, "one map"),
        ("FrozenLake-v1", {"map_name": "large"}, "'4x4' or '8x8'"),
        ("FrozenLake-v1", {"map_name": "5x5"}, "give a desc"),
        ("FrozenLake-v1", {"success_rate": 1.5}, "from 0 to 1"),
        ("FrozenLake-v1", {"reward_schedule": (1, 0)}, "three rewards"),
        ("Taxi-v4", {"rainy_probability": -0.1}, "from 0 to 1"),
        ("Maze-v0", {"size": 2}, "from 3 to 127"),
        ("Maze-v0", {"size": 128}, "from 3 to 127"),
    ],
)
def test_bad_fields_are_refused(id, fields, words):
    with pytest.raises(ValueError, match=words):
        jv.make(id, **fields).reset(0)


@pytest.mark.parametrize("fields", [{}, {"sab": False, "natural": True}])
def test_blackjack_agrees_with_gymnasium_under_a_fixed_policy(fields):
    env = jv.make("Blackjack-v1", 100_000, autoreset="disabled", **fields)
    theirs = gymnasium.make("Blackjack-v1", **fields).unwrapped
    assert env.single_observation_space == theirs.observation_space

    @jax.jit
    def play():
        _, ts, seen = jv.rollout(env, lambda _, obs: obs[0] < 17, *env.reset(0), 0, 10)
        return *ts.final_obs, seen.reward.sum(0), seen.terminated.any(0)

    *ours, ended = map(np.asarray, play())
    assert ended.all()
    theirs.reset(seed=0)
    games = []
    for _ in range(10_000):
        obs, terminated = theirs.reset()[0], False
        while not terminated:
            obs, reward, terminated, *_ = theirs.step(int(obs[0] < 17))
        games.append((*obs, reward))

    # The reward, jointly with each part of the last observation.
    both = np.concatenate([np.column_stack(ours), games])
    source = np.arange(len(both)) < len(ended)
    for part in range(3):
        outcome = 10 * both[:, part] + 2 * both[:, 3]
        assert (
            stats.chi2_contingency(stats.contingency.crosstab(source, outcome).count).pvalue > 1e-3
        )


@pytest.mark.parametrize(("sab", "reward"), [(True, 1), (False, 0)])
def test_a_natural_beats_another_21_only_by_the_books_rules(sab, reward):
    model, hand = jv.envs.Blackjack(sab=sab), jv.envs.blackjack.Hand
    state = jv.envs.blackjack.BlackjackState(hand(11, True, 2), hand(21, False, 3), 7)
    assert jax.jit(model.step)(jax.random.key(0), state, 0)[2] == reward


@pytest.mark.parametrize("size", [3, 10, 21])
def test_a_maze_has_one_path_between_any_two_cells(size):
    keys = jax.random.split(jax.random.key(0), 100)
    obs = jax.device_get(jax.jit(tuned(jax.vmap(jv.envs.Maze(size).reset)))(keys)[1])
    assert len({walls.tobytes() for walls in obs["walls"]}) == (4 if size == 3 else 100)
    for free, agent, goal in zip(obs["walls"] == 0, obs["agent"], obs["goal"], strict=True):
        assert free.shape == (size, size)
        assert ndimage.label(free)[1] == 1
        links = (free[1:] & free[:-1]).sum() + (free[:, 1:] & free[:, :-1]).sum()
        assert links == free.sum() - 1
        assert free[*agent] and free[*goal] and (agent != goal).any()


def test_walls_stop_the_agent_and_the_goal_brings_a_new_maze():
    env = jv.make("Maze-v0", 16, size=5)
    run = jax.jit(
        lambda: jv.rollout(env, lambda key, _: env.sample_action(key), *env.reset(0), 0, 150)
    )
    seen = jax.device_get(run()[2])
    ahead = seen.obs["agent"] + np.array([[-1, 0], [0, 1], [1, 0], [0, -1]])[seen.action]
    fenced = np.pad(seen.obs["walls"], [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=1)
    blocked = fenced[*np.indices(seen.action.shape), *np.moveaxis(ahead + 1, -1, 0)]
    reached = np.where(blocked[..., None], seen.obs["agent"], ahead)
    np.testing.assert_array_equal(seen.final_obs["agent"], reached)
    np.testing.assert_array_equal(seen.terminated, (reached == seen.obs["goal"]).all(-1))
    np.testing.assert_array_equal(seen.reward, seen.terminated)
    changed = (seen.obs["walls"][1:] != seen.obs["walls"][:-1]).any((2, 3))
    assert not changed[~seen.done[:-1]].any()
    assert changed[seen.done[:-1]].mean() > 0.9


@pytest.mark.parametrize(
    ("model", "states"),
    [
        (FrozenLake(), range(16)),
        (jv.envs.CliffWalking(), range(48)),
        (jv.envs.Taxi(), [(c, p, d) for c in (0, 7) for p in range(5) for d in range(4)]),
        (jv.envs.Maze(), [jv.envs.maze.MazeState(np.eye(9), 1, goal) for goal in (2, 3)]),
    ],
)
def test_each_state_has_a_picture_of_its_own(model, states):
    pictures = np.stack([model.render(state) for state in states])
    assert pictures.dtype == np.uint8 and pictures.shape[3] == 3
    assert len({picture.tobytes() for picture in pictures}) == len(states)
