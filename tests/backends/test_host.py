"""Host envs under `jit`: order, types, infos and errors, in this process and in workers."""

import sqlite3
import threading
from functools import partial

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from host_envs import Counter, Echo, Faulty, Scripted
from kit import lane, play, scan

import jaxvec as jv
from jaxvec.workers.link import Link


@pytest.fixture(params=[0, 2], ids=["in process", "pool"])
def make(request):
    opened = []

    def make(*args, **kwargs):
        opened.append(jv.from_gym(*args, workers=request.param, **kwargs))
        return opened[-1]

    yield make
    for env in opened:
        env.close()


def test_the_env_sees_exactly_what_was_asked(make, mode):
    env = jv.Monitor(make(partial(Counter, 2), 2, autoreset=mode))
    play(env, 3, [4, 5], options={"level": jnp.array(3), "name": "hard"})
    opening, *rest = env.get_attr("calls")[1]
    assert opening == ("reset", 5, {"level": 3, "name": "hard"})
    assert type(opening[2]["level"]) is np.ndarray
    step, reset = ("step", 0), ("reset", None, None)
    after = {"same_step": [reset, step], "next_step": [reset], "disabled": []}
    assert rest == [step, step, *after[mode]]


@pytest.mark.parametrize("mode", ["same_step", "next_step"])
def test_only_an_episode_that_a_wrapper_ends_takes_a_second_call(mode, monkeypatch):
    calls, autoreset = [], Link.autoreset
    monkeypatch.setattr(Link, "autoreset", lambda *args: calls.append(1) or autoreset(*args))
    env = jv.from_gym(Counter, 2, workers=0, autoreset=mode)
    assert play(jv.TimeLimit(env, 3), 9)[1].first.any() and not calls
    assert play(jv.TimeLimit(env, 2), 9)[1].first[:, 0].sum() == len(calls) > 0


def test_options_may_be_traced(make):
    env = make(Counter)
    jax.jit(lambda level: env.reset(0, options={"level": level}))(7)
    assert env.get_attr("calls")[0][0][2] == {"level": 7}


def test_neighbouring_seeds_share_no_lane(make):
    env = make("CartPole-v1", 8)
    starts = [np.asarray(env.reset(seed)[1].obs) for seed in (7, 8, 7)]
    assert len(np.unique(starts[:2])) == 64
    np.testing.assert_array_equal(starts[0], starts[2])
    np.testing.assert_array_equal(make("CartPole-v1", 3).reset(7)[1].obs, starts[0][:3])
    assert not np.isin(env.reset()[1].obs, starts).any()


def test_sharded_actions_work(make):
    env = make(Echo, 2)
    mesh = jax.make_mesh((2,), ("lanes",), (jax.sharding.AxisType.Auto,))
    action = jax.device_put(np.float32([[0.5], [1]]), jax.NamedSharding(mesh, jax.P("lanes")))
    assert jax.jit(env.step)(env.reset(0)[0], action)[1].reward.tolist() == [1.5, 2]


def test_a_stale_state_is_an_error(make):
    env = make(Counter)
    old, _ = env.reset(0)
    new, _ = env.step(old, [0])
    with pytest.raises(jv.StaleStateError, match="stale"):
        env.step(old, [0])
    with pytest.raises(jv.StaleStateError):
        make(Counter).step(new, [0])
    assert env.step(new, [0])[1].obs.tolist() == [2]

    state, _ = env.reset(0)
    twice = jax.jit(lambda state: [env.step(state, jnp.zeros(1, int)) for _ in range(2)])
    with pytest.raises(jax.errors.JaxRuntimeError, match="stale"):
        jax.block_until_ready(twice(state))


def test_vmap_points_to_num_envs(make):
    env = make(Counter)
    state, _ = env.reset(0)
    states = jax.tree.map(lambda x: jnp.stack([x, x]), state)
    for batched in (
        lambda: jax.vmap(env.reset)(jnp.arange(2)),
        lambda: jax.vmap(env.step, (None, 0))(state, jnp.zeros((2, 1), int)),
        lambda: jax.vmap(env.step, (0, None))(states, jnp.zeros(1, int)),
    ):
        with pytest.raises(ValueError, match="num_envs"):
            batched()


def test_gradients_stop_at_the_bridge(make):
    env = make(partial(Echo, 9))

    def total(scale):
        _, ts = jax.lax.scan(env.step, env.reset(0)[0], scale * jnp.ones((2, 1, 1)))
        return scale * ts.reward.sum()

    assert jax.jit(jax.grad(total))(0.5) == 4


def test_two_envs_in_one_function(make):
    training, testing = make(partial(Counter, 3), 2), make(partial(Counter, 5))

    @jax.jit
    def run(state):
        def epoch(state, _):
            state, ts = jax.lax.scan(training.step, state, jnp.zeros((4, 2), int))
            return state, ts.obs[-1, 0]

        state, seen = jax.lax.scan(epoch, state, length=2)
        result = jv.evaluate(testing, lambda key, obs: jnp.zeros(1, int), 0, 2)
        return seen, result.returns, training.reset(0, state=state)[1].obs

    assert jax.tree.map(lambda x: x.tolist(), run(training.reset(0)[0])) == ([1, 2], [5, 5], [0, 0])


def test_an_env_made_inside_jit_outlives_the_trace():
    def run():
        return play(jv.from_gym(Counter, workers=0), 2)[1].obs

    assert lane(jax.jit(run)()) == [1, 2]


def check_types(make, real):
    observations = [np.array([0.1, 2.0]), np.array([1 / 3, 1e10])]
    env = make(
        partial(
            Scripted,
            Box(-np.inf, np.inf, (2,), float),
            observations,
            [2, 0.1, np.int8(3), np.array([0.5])],
        )
    )
    _, ts = play(env, 4)
    assert ts.obs.dtype == ts.reward.dtype == env.single_observation_space.dtype == real
    np.testing.assert_array_equal(ts.obs[0, 0], real(observations[1]))
    np.testing.assert_array_equal(ts.reward[:, 0], real([0.1, 3, 0.5, 2]))


def test_types_in_32_bit_mode(make):
    check_types(make, np.float32)


def test_types_in_64_bit_mode(make, x64):
    check_types(make, np.float64)
    env = make(partial(Scripted, Discrete(2**40), [2**39]))
    assert env.reset(0)[1].obs.tolist() == [2**39]


@pytest.mark.parametrize(
    ("space", "good", "bad", "message"),
    [
        (Box(0, 1, (4,)), np.zeros(4), np.zeros(1), r"shape \(1,\)"),
        (Discrete(2**40), 0, 2**35, "does not fit int32"),
        (Box(0, 255, (1,), np.uint8), [0], np.array([256]), "does not fit uint8"),
        (Discrete(3), 0, 0.5, "does not fit"),
        (Box(0, 1, ()), 0.0, None, "must be numbers"),
        (Dict(a=Discrete(2)), {"a": 0}, {"b": 0}, "keys"),
    ],
)
def test_a_bad_observation_is_an_error(make, space, good, bad, message):
    env = make([partial(Scripted, space, [good]), partial(Scripted, space, [good, bad])])
    with pytest.raises(jv.HostEnvError, match=f"lane 1 .*{message}"):
        env.step(env.reset(0)[0], [0, 0])


def test_nothing_is_shared_with_the_env(make):
    class Reuser(Echo):
        def reset(self, *, seed=None, options=None):
            self.obs, self.kept = (
                getattr(self, "obs", np.zeros(2, np.float32)),
                getattr(self, "kept", []),
            )
            self.obs[:] = 0
            return self.obs, {}

        def step(self, action):
            self.obs += 1
            self.kept.append(action)
            return self.obs, 0, self.obs[0] == 2, False, {}

    env = make(Reuser)
    _, ts = scan(env, env.reset(0)[0], np.float32([1, 2, 3]).reshape(3, 1, 1))
    assert ts.final_obs[:, 0, 0].tolist() == [1, 2, 1]
    assert np.ravel(env.get_attr("kept")).tolist() == [1, 2, 3]


def test_infos_cross_with_their_masks(make):
    infos = [{}, {"cost": 2, "pose": {"x": [1, 2]}, "text": "ignored"}]
    keys = {"cost": Box(0, 9, ()), "pose": Dict(x=Box(0, 9, (2,), np.int16))}
    _, ts = play(make(partial(Scripted, Discrete(2), [0], infos=infos), info_keys=keys), 2)
    assert (lane(ts.info["cost"]), lane(ts.info["_cost"])) == ([2, 0], [True, False])
    assert lane(ts.info["pose"]["x"]) == [[1, 2], [0, 0]]


def test_whole_infos_can_be_kept(make):
    env = make(partial(Counter, 1), 2)
    state, _ = env.reset(0)
    env.link.infos = ({}, {})
    env.step(state, [0, 0])
    assert env.link.infos == ({0: {"t": 1}, 1: {"t": 1}}, {0: {"t": 0}, 1: {"t": 0}})


def test_taxis_mask_follows_the_observation(make):
    id = next(id for id in gymnasium.registry if id.startswith("Taxi"))
    env = jv.TimeLimit(make(id, 8, info_keys={"action_mask": gymnasium.spaces.MultiBinary(6)}), 1)
    _, ts = env.step(env.reset(0)[0], np.zeros(8, int))
    mask_of = gymnasium.make(id).unwrapped.action_mask
    for info, obs in ((ts.obs_info, ts.obs), (ts.info, ts.final_obs)):
        np.testing.assert_array_equal(info["action_mask"], [mask_of(o) for o in obs.tolist()])
    assert (ts.obs_info["action_mask"] != ts.info["action_mask"]).any()


def test_call_get_and_set_reach_through_all_wrappers(make):
    env = jv.Monitor(make("CartPole-v1", 3, render_mode="rgb_array"))
    env.set_attr("gravity", [1.0, 2.0, 3.0])
    assert env.call("get_wrapper_attr", "gravity") == env.get_attr("gravity") == (1, 2, 3)
    env.set_attr("gravity", jnp.array(0.0))
    assert [float(inner.gravity) for inner in env.get_attr("unwrapped")] == [0] * 3
    assert env.render(env.reset(0)[0], [2]).shape == (1, 400, 600, 3)
    with pytest.raises(TypeError, match="outside jit"):
        jax.jit(lambda: env.get_attr("gravity"))()
    with pytest.raises(jv.HostEnvError, match=r"lane 0.*gravty"):
        env.get_attr("gravty")


def test_a_failure_names_the_lane_and_keeps_the_traceback(make):
    env = make([Faulty, Faulty, partial(Faulty, "raise")])
    state, _ = env.reset(0)
    story = r'(?s)lane 2.*host_envs.py", line \d+, in step.*ZeroDivisionError: bad physics'
    with pytest.raises(jax.errors.JaxRuntimeError, match=story):
        jax.block_until_ready(scan(env, state, np.ones((3, 3), np.int32)))
    with pytest.raises(jv.HostEnvError, match=story):
        env.step(env.reset(0)[0], [1, 1, 1])
    assert env.step(env.reset(0)[0], [0, 0, 0])[1].obs.tolist() == [1, 1, 1]


def test_an_action_out_of_range_under_jit_steps_no_lane(make):
    env = make(Counter, 2)
    state, _ = env.reset(0)
    with pytest.raises(jax.errors.JaxRuntimeError, match="5 in lane 1"):
        jax.block_until_ready(jax.jit(env.step)(state, jnp.array([0, 5])))
    assert env.step(state, [0, 0])[1].obs.tolist() == [1, 1]


def test_use_after_close(make):
    with jv.Monitor(make(Counter)) as env:
        state, _ = env.reset(0)
    for use in (lambda: env.step(state, [0]), lambda: env.reset(0), lambda: env.get_attr("t")):
        with pytest.raises(jv.ClosedError, match="closed"):
            use()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ([Faulty, partial(Faulty, "constructor")], "lane 1 failed while it was made: no licence"),
        ([Counter, Echo], "same spaces.*lane 1"),
        ("CartPol-v1", "Did you mean"),
        (Counter(), "lambda"),
        (lambda: 3, "must return an env"),
    ],
)
def test_bad_sources_fail_at_construction(make, source, message):
    with pytest.raises((TypeError, ValueError, jv.HostEnvError), match=message):
        make(source)


def test_one_env_cannot_be_two_lanes():
    env = Counter()
    with pytest.raises(jv.HostEnvError, match="another lane's"):
        jv.from_gym(lambda: env, 2, workers=0)


def test_a_users_objects_arrive_as_given(make):
    stages = {"warm_up": 1, "medium": [{2: "b", "a": 1}], "hard": jnp.array(3), None: {}}
    env = make(Counter, 2)
    env.set_attr("stages", stages)
    env.reset(0, options=stages)
    env.call("__setattr__", "called", stages)
    for arrived in (
        *env.get_attr("stages"),
        *env.get_attr("called"),
        env.get_attr("calls")[0][0][2],
    ):
        assert repr(arrived) == repr(stages | {"hard": np.array(3, np.int32)})


def test_lanes_do_not_share_an_empty_list(make):
    env = make(Counter, 4)
    env.set_attr("notes", {"seen": []})
    assert len({id(notes["seen"]) for notes in env.get_attr("notes")}) == 4


def test_derived_seeds_fit_an_int32(make):
    env = make(Counter, 64)
    env.reset(0)
    jv.to_gym(env).reset(seed=[None] * 63 + [0])
    export = jv.to_baselines(env)
    seeds = [call[1] or 0 for calls in env.get_attr("calls") for call in calls]
    assert 2**30 < max(seeds + [max(export.seed()) for _ in range(30)]) < 2**31


class Tied(Counter):
    """SQLite refuses any thread but the one that connected."""

    def __init__(self):
        super().__init__()
        self.database, self.thread = sqlite3.connect(":memory:"), threading.current_thread()

    def step(self, action):
        self.database.execute("select 1")
        return super().step(action)

    def close(self):
        self.database.close()


def test_an_env_stays_on_the_thread_that_made_it():
    weights = jnp.ones((256, 256))

    def policy(key, obs):
        return jnp.tanh(obs[0] * weights @ weights @ weights)[0, :2] > 2

    with jv.Monitor(jv.from_gym(Tied, 2, workers=0)) as env:
        state, *_ = jax.jit(lambda: jv.rollout(env, policy, *env.reset(0), 0, 60))()
        assert jv.Monitor.stats(state)["count"] == 40
        export = jv.to_baselines(env)
        export.reset()
        export.step_async([0, 0])
        assert export.step_wait()[0].tolist() == [1, 1]
        thread, _ = env.get_attr("thread")
    thread.join(5)
    assert not thread.is_alive()


def test_envs_may_stay_on_the_callers_thread():
    env = jv.from_gym(Tied, workers=0, own_thread=False)
    assert env.get_attr("database")[0].execute("select 7").fetchall() == [(7,)]


@pytest.mark.parametrize("limit", [2, 4])
def test_large_starts_come_in_a_call_of_their_own(mode, limit):
    def large():
        space = Box(0, 9, (2**15,))
        return gymnasium.wrappers.TransformObservation(Counter(), partial(np.full, 2**15), space)

    envs = [jv.from_gym(x, 2, workers=0, autoreset=mode) for x in (large, Counter)]
    got, wanted = (play(jv.TimeLimit(env, limit), 8)[1] for env in envs)
    assert got.obs[..., -1].tolist() == wanted.obs.tolist()
    assert got.final_obs[..., -1].tolist() == wanted.final_obs.tolist()
    assert envs[0].get_attr("calls") == envs[1].get_attr("calls")
