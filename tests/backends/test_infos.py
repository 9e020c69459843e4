"""Infos that are skipped, missing, misshapen, of mixed types, or named as jaxvec's own."""

import csv
from functools import partial

import gymnasium
import host_envs
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from kit import Counter, build, lane, play

import jaxvec as jv


class Teller(host_envs.Counter):
    """Gives these infos in turn, the first at each reset."""

    def __init__(self, *infos, length=4):
        super().__init__(length)
        self.infos, self.steps = infos, 0

    def reset(self, **arguments):
        return super().reset(**arguments)[0], self.infos[0]

    def step(self, action):
        self.steps += 1
        return *super().step(action)[:4], self.infos[self.steps % len(self.infos)]


def teller(*infos, workers=0, length=4, **arguments):
    return jv.from_gym(partial(Teller, *infos, length=length), workers=workers, **arguments)


def reporting(at_reset, at_step, reward=1.0):
    class Reporter(Counter):
        def reset(self, key):
            return *super().reset(key)[:2], at_reset

        def step(self, key, state, action):
            state, obs, _, terminated, truncated, _ = super().step(key, state, action)
            return state, obs, reward, terminated, truncated, at_step

    return Reporter()


class Doubled(jv.Wrapper):
    def advance(self, state, action, active):
        state, ts = self.env.advance(state, action, active)
        return state, ts.replace(info=ts.info | {"t": 2 * ts.info["t"]})


@pytest.mark.parametrize("repeats", [[4], [3], [2, 2]])
def test_a_monitor_totals_the_steps_that_are_repeated(backend, repeats):
    env = build(backend, length=8)
    for count in repeats:
        env = jv.TimeLimit(jv.ActionRepeat(env, count), 99)
    _, ts = play(jv.Monitor(env, sum_keys=["t"], reward_key="t"), 6)
    for name in ("t", "r"):
        assert set(ts.info["episode"][name][ts.done].tolist()) == {36}
    assert set(ts.info["t"][ts.done].tolist()) == {8}


def test_a_total_that_cannot_be_known_is_refused(backend):
    repeated = jv.ActionRepeat(build(backend), 2)
    with pytest.raises(ValueError, match="under ActionRepeat"):
        jv.Monitor(Doubled(repeated), sum_keys="t").reset(0)
    _, ts = play(jv.Monitor(jv.ActionRepeat(Doubled(build(backend)), 2), sum_keys="t"), 2)
    assert ts.info["episode"]["t"][1] == 12


def test_a_repeat_keeps_what_only_an_earlier_step_reported():
    env = teller({}, {"cost": 5, "over": 1}, {}, {}, length=99, info_keys=["cost", "over"])
    env = jv.Monitor(jv.ActionRepeat(env, 2), sum_keys="cost", done_key="over")
    _, ts = play(env, 3)
    assert (lane(ts.info["cost"]), lane(ts.info["_cost"])) == ([5, 0, 5], [True, False, True])
    assert ts.info["episode"]["cost"][ts.info["_episode"]].tolist() == [5, 5]


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("limit", [2, 9])
def test_a_misspelt_key_is_an_error_that_lists_the_envs(workers, limit):
    with teller({"score": 1, "lives": 3}, workers=workers, info_keys="scroe") as env:
        env = jv.TimeLimit(jv.Monitor(env, reward_key="scroe"), limit)
        with pytest.raises(
            ValueError, match=r"'scroe'.*\['lives', 'score'\]. Did you mean 'score'"
        ):
            jv.evaluate(env, lambda key, obs: jnp.zeros(1, int), 0, 1)


def test_a_rare_key_works_and_one_that_never_comes_is_a_warning():
    infos = [{"score": 1, "bonus_1": "text"}] * 29 + [{"score": 1, "bonus": 7, "scores": 1}]
    env = teller(*infos, info_keys=["bonus", "score", "scores"])
    _, ts = play(jv.Monitor(env, reward_key="bonus"), 32)
    assert ts.info["episode"]["r"][ts.done].tolist() == [0] * 7 + [7]
    with pytest.warns(UserWarning, match=r"'points'.*\['score'\]"):
        jax.block_until_ready(play(teller({"score": 1}, length=1, info_keys="points"), 70))


def test_a_last_value_that_was_not_reported_is_nan(tmp_path):
    env = teller({"won": 1}, {}, {}, length=2, info_keys="won")
    with jv.Monitor(env, info_keys="won", log_dir=tmp_path) as env:
        _, ts = play(env, 6)
    np.testing.assert_array_equal(ts.info["episode"]["won"][ts.done], [np.nan, np.nan, 1])
    rows = csv.DictReader((tmp_path / "monitor.csv").read_text().splitlines()[1:])
    assert [row["won"] for row in rows] == ["nan", "nan", "1.0"]


@pytest.mark.parametrize("at_reset", [jnp.zeros(1), jnp.zeros(4), {"part": 0.0}])
def test_an_info_keeps_its_shape_from_reset_to_step(mode, at_reset):
    model = reporting({"a": {"cost": at_reset}}, {"a": {"cost": 1.0}})
    message = r"info\['a'\]\['cost'\] must have one shape"
    with pytest.raises(ValueError, match=message):
        jv.vectorize(model, 4, autoreset=mode).reset(0)
    with pytest.raises(jv.EnvCheckError, match=message):
        jv.check_env(model)


def test_an_info_may_be_whole_at_the_reset_and_real_at_a_step(mode):
    env = jv.vectorize(reporting({"cost": 0}, {"cost": 0.7}), 1, autoreset=mode)
    state, ts = play(env, 2)
    np.testing.assert_allclose(ts.obs_info["cost"], 0.7)
    last = jax.tree.map(lambda x: x[-1], ts)
    assert env.reset_where(state, last, [True])[1].obs_info["cost"] == 0


def test_select_does_not_broadcast_across_lanes():
    mask, rows = np.array([True, False, False]), np.ones((3, 3))
    assert jv.select(mask, 0.0, rows).sum(1).tolist() == [0, 3, 3]
    with pytest.raises(ValueError, match="across lanes"):
        jv.select(mask, rows[:, :1], rows[:, 0])
    with pytest.raises(ValueError, match="must be a scalar"):
        jv.TransformReward(build("pure", num_envs=3), lambda reward: reward[None]).reset(0)


@pytest.mark.parametrize(
    ("index", "value"), [(0, np.zeros(4, np.float32)), (1, 1.0), (2, np.zeros(1, bool))]
)
def test_a_vector_envs_results_are_not_broadcast(index, value):
    class Short(gymnasium.vector.VectorWrapper):
        def step(self, actions):
            result = list(self.env.step(actions))
            result[index] = value
            return result

    env = jv.from_gym(Short(gymnasium.make_vec("CartPole-v1", 3)))
    with pytest.raises(jv.HostEnvError, match="shape"):
        env.step(env.reset(0)[0], [0, 0, 0])


@pytest.mark.parametrize(
    "values",
    [
        [0, 0.7],
        [False, 2],
        [np.uint8(1), 300],
        [np.zeros(2, int), np.full(2, 0.5)],
        [np.zeros(1), np.ones(2)],
        [1, "one"],
        [1, None],
        [1, 2**70],
    ],
    ids=str,
)
def test_to_gym_keeps_every_lanes_value(values):
    factories = [partial(Teller, {"cost": x, "deep": {"cost": x}}) for x in values]
    env = jv.to_gym(jv.from_gym(factories, workers=0))
    for info in (env.reset(seed=0)[1], env.step([0, 0])[4]):
        for column in (info["cost"], info["deep"]["cost"]):
            assert all(map(np.array_equal, column, values))


def test_a_large_integer_is_neither_rounded_nor_wrapped():
    assert jv.to_gym(teller({"id": 2**40 + 1}), "jax").reset()[1]["id"].tolist() == [2**40 + 1]
    with pytest.raises(jv.HostEnvError, match="would round"):
        teller({"id": 2**24 + 1}, info_keys="id").reset(0)
    env = teller({"id": 2**24 + 1}, info_keys={"id": Box(0, 2**31 - 1, (), int)})
    assert env.reset(0)[1].reset_info["id"].tolist() == [2**24 + 1]
    for give in (
        lambda: build("pure").reset(0, fields={"length": np.array([2**32 + 3])}),
        lambda: jv.to_gym(build("pure")).set_attr("length", 2**32 + 3),
    ):
        with pytest.raises(ValueError, match="do not fit int32"):
            give()


@pytest.mark.parametrize("own", [3, "three", {"r": "mine"}])
def test_an_envs_info_moves_aside_for_jaxvecs(own):
    names = ["episode", "final_obs", "final_info", "terminal_observation", "x", "_x"]

    def make():
        return jv.Monitor(teller(dict.fromkeys(names, own), length=1))

    env = jv.to_gym(make())
    env.reset()
    info = env.step([0])[4]
    assert info["episode"]["r"] == info["final_obs"][0] == 1
    for part in (info, info["final_info"]):
        for name in ("env_episode", "env_final_obs", "env_final_info", "x", "env__x"):
            assert part[f"_{name}"].tolist() == [True]
            assert part[name]["r"][0] == "mine" if isinstance(own, dict) else part[name][0] == own

    env = jv.to_baselines(make())
    env.reset()
    (info,) = env.step([0])[3]
    assert info["episode"]["r"] == info["terminal_observation"] == 1
    assert info["env_episode"] == info["env_terminal_observation"] == info["_x"] == own


def test_a_name_that_cannot_move_aside_is_an_error():
    for use, message in [
        (lambda: jv.Monitor(teller({}, info_keys="episode")), "Monitor writes"),
        (lambda: teller({}, info_keys=["a", "_a"]), "cannot have both"),
        (
            lambda: jv.vectorize(jv.Randomize(reporting({"params": 1}, {}), lambda _: {}), 1),
            "Randomize writes",
        ),
    ]:
        with pytest.raises(ValueError, match=message):
            use().reset(0)


class Old:
    observation_space, action_space = Discrete(2), Discrete(2)

    def __init__(self, result):
        self.result = result

    def reset(self):
        return 0

    def step(self, action):
        return self.result


@pytest.mark.parametrize("info", [None, [], (), ""])
def test_any_empty_info_will_do(info):
    for factory in (partial(Old, (1, 1.0, True, info)), partial(Teller, info)):
        env = jv.to_baselines(jv.from_gym(factory, workers=0, info_keys="cost"))
        env.reset()
        assert env.step([0])[1] == 1


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ((1, 1.0, True, ["odd"]), r"info must be a dict, got \['odd'\]"),
        ((1, 1.0, False, False, 0.5), "info must be a dict, got 0.5"),
        ((1, {"a": 1}, False, {}), "one number, got {'a': 1}"),
        (None, "five values .* got None"),
    ],
)
def test_an_odd_result_is_named_with_its_lane(result, message):
    factories = [partial(Old, (1, 1.0, False, {})), partial(Old, result)]
    env = jv.to_gym(jv.from_gym(factories, workers=0))
    env.reset()
    with pytest.raises(jv.HostEnvError, match=f"lane 1 .*{message}"):
        env.step([0, 0])


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (reporting({}, {}, {"a": 1.0}), r"reward as a dict with keys \['a'\]"),
        (reporting({}, {"name": "easy"}), r"Reporter.step gave 'easy' as info\['name'\]"),
    ],
)
def test_a_pure_envs_odd_result_is_named(model, message):
    with pytest.raises(TypeError, match=message):
        jv.vectorize(model, 2).reset(0)
    with pytest.raises(jv.EnvCheckError, match=message):
        jv.check_env(model)


def test_a_monitor_reads_what_a_wrapper_filled_in_or_added():
    class Fills(jv.Wrapper):
        def advance(self, state, action, active):
            state, ts = self.env.advance(state, action, active)
            info = ts.info | {"level": jnp.full(1, 5.0), "bonus": jnp.ones(1)}
            return state, jv.TimeStep(ts.obs, ts.reward, ts.terminated, ts.truncated, info)

    def episode(env, **keys):
        _, ts = play(jv.Monitor(Fills(env), **keys), 4)
        return jax.tree.map(lambda x: x[-1, 0], ts.info["episode"])

    env = teller({}, {"level": 5}, {}, {}, info_keys="level")
    assert episode(env, sum_keys="level")["level"] == 20
    assert episode(env, info_keys="level")["level"] == 5
    assert episode(jv.ActionRepeat(env, 2), sum_keys="bonus")["bonus"] == 2
    with pytest.raises(ValueError, match="new TimeStep"):
        episode(jv.ActionRepeat(env, 2), sum_keys="level")
