"""`to_gym`, and jaxvec's ids in Gymnasium."""

import copy
import pickle
import subprocess
import sys
from functools import cache, partial

import chex
import gymnasium
import host_envs
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence
from gymnasium.vector import AutoresetMode
from gymnasium.wrappers import vector as vector_wrappers
from kit import Counter, build, envpool_cartpoles, scan

import jaxvec as jv
from jaxvec.exports.packed.packer import Packer
from jaxvec.registry.catalog import BUILT_IN
from jaxvec.registry.entries import registry

GO = np.zeros(2, int)


@cache
def counters(mode):
    return jv.Monitor(build("pure", num_envs=2, autoreset=mode))


@cache
def dice():
    return build("pure", "Dice", 3, "disabled", length=100)


def started(env, **arguments):
    export = jv.to_gym(env, **arguments)
    export.reset(seed=0)
    return export


@pytest.mark.parametrize(
    ("id", "workers", "mode"),
    [
        ("Taxi-v4", 0, "same_step"),
        ("Taxi-v4", 2, "next_step"),
        ("Taxi-v4", 0, "disabled"),
        ("Blackjack-v1", 0, "same_step"),
        ("CartPole-v1", 0, "next_step"),
    ],
)
def test_a_round_trip_equals_gymnasium(id, workers, mode):
    id = id if id in gymnasium.registry else "Taxi-v3"

    class Chatty(gymnasium.Wrapper):
        """Adds infos that are not arrays, and that only some lanes have."""

        def step(self, action):
            *results, info = self.env.step(action)
            odd = {"odd": {"text": f"took {action}", "list": [int(action)]}} if action % 2 else {}
            return *results, info | odd

    def make():
        return Chatty(gymnasium.make(id, max_episode_steps=9))

    settings = {"autoreset_mode": AutoresetMode[mode.upper()]}
    theirs = gymnasium.make_vec(id, 3, "sync", settings, [Chatty], max_episode_steps=9)
    keys = ["prob"] if "Taxi" in id else []
    with jv.to_gym(jv.from_gym(make, 3, workers=workers, autoreset=mode, info_keys=keys)) as ours:

        def agree(method, *args, **kwargs):
            a, b = (getattr(x, method)(*args, **copy.deepcopy(kwargs)) for x in (ours, theirs))
            b = (b[0], b[1].astype(np.float32), *b[2:]) if method == "step" else b
            for info in (a[-1], b[-1]):
                if "final_obs" in info:
                    info["final_obs"] = [np.array(x).tolist() for x in info["final_obs"]]
            assert data_equivalence(a, b, exact=True), (a, b)
            return a

        assert ours.metadata["autoreset_mode"] is theirs.metadata["autoreset_mode"]
        assert (ours.spec.id, ours.observation_space) == (id, theirs.observation_space)
        theirs.action_space.seed(0)
        for seed in (5, None, [7, None, 3]):
            agree("reset", seed=seed)
            for _ in range(25):
                _, _, terminated, truncated, _ = agree("step", theirs.action_space.sample())
                if mode == "disabled" and (done := terminated | truncated).any():
                    agree("reset", options={"reset_mask": done})
        agree("reset", seed=1, options={"reset_mask": np.array([False, True, False])})
        agree("step", theirs.action_space.sample())
    assert ours.closed


def test_a_pure_envs_infos_are_laid_out_as_a_host_envs_are(mode):
    ours = jv.to_gym(counters(mode))
    ours.set_attr("length", [2, 3])
    factories = [partial(host_envs.Counter, length) for length in (2, 3)]
    theirs = gymnasium.vector.SyncVectorEnv(factories, autoreset_mode=ours.autoreset_mode)

    def plain(value):
        if isinstance(value, dict):
            return {k: plain(v) for k, v in value.items() if "episode" not in k}
        return [x if x is None else float(x) for x in value]

    def agree(a, b):
        assert list(map(plain, a)) == list(map(plain, b))

    agree(ours.reset(), theirs.reset())
    lengths = []
    for _ in range(8):
        agree(result := ours.step(GO), theirs.step(GO))
        done, info = result[2], result[-1]
        assert ("episode" in info) == done.any()
        if done.any():
            episode = info["episode"]
            assert (info["_episode"] == done).all() and ((episode["t"] > 0) == done).all()
            assert episode["r"].tolist() == episode["l"].tolist() == (done * [2, 3]).tolist()
            assert mode != "same_step" or data_equivalence(info["final_info"]["episode"], episode)
            lengths += episode["l"][done].tolist()
            if mode == "disabled":
                agree(*(env.reset(options={"reset_mask": done}) for env in (ours, theirs)))
    ours.reset(seed=0)
    assert jv.Monitor.stats(ours.state)["count"] == len(lengths) > 4
    assert ours.get_attr("length") == ours.call("length") == (2, 3)


def test_gymnasiums_wrappers_work_as_on_its_own_env(mode):
    def run(env):
        listed = vector_wrappers.DictInfoToList(env)
        env = vector_wrappers.NormalizeReward(vector_wrappers.RecordEpisodeStatistics(env))
        if mode == "next_step":
            env = vector_wrappers.NormalizeObservation(env)
        env.reset(seed=0)
        seen, episodes, action = [], [], np.zeros((2, 1), np.float32)
        for _ in range(7):
            obs, reward, done, _, info = env.step(action)
            seen.append([*obs.ravel(), *reward])
            if done.any():
                episodes += zip(info["episode"]["r"], info["episode"]["l"], strict=True)
                if mode == "disabled":
                    env.reset(options={"reset_mask": done})
        assert listed.reset()[1] == [{"t": 0}] * 2
        last = [listed.step(action) for _ in range(3)][-1][-1][1]
        assert last.get("final_info", last) == {"t": 3}
        return seen, episodes

    ours = jv.to_gym(build("pure", "Echo", 2, mode))
    theirs = gymnasium.vector.SyncVectorEnv(
        [host_envs.Echo] * 2, autoreset_mode=ours.autoreset_mode
    )
    (seen, episodes), (expected, their_episodes) = run(ours), run(theirs)
    np.testing.assert_allclose(seen, expected, 1e-5)
    assert episodes == their_episodes and episodes[:2] == [(6, 3)] * 2 and len(episodes) == 4


def test_a_stack_gives_what_it_gives_under_scan():
    env = jv.DiscretizeAction(jv.make("Pendulum-v1", 5, max_episode_steps=7), 3)
    env = jv.NormalizeObservation(jv.FrameStack(jv.Monitor(env, history=4), 2))
    actions = np.random.default_rng(0).integers(3, size=(20, 5), dtype=np.int32)
    state, ts = scan(env, env.reset(list(range(5)))[0], actions)
    export = started(env)
    seen = zip(*(export.step(action)[:4] for action in actions), strict=True)
    for ours, theirs in zip(seen, (ts.obs, ts.reward, ts.terminated, ts.truncated), strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-3, 1e-3)
    for wrapper in (jv.Monitor, jv.NormalizeObservation):
        chex.assert_trees_all_close(wrapper.stats(export.state), wrapper.stats(state), atol=1e-3)


def test_seeds_and_partial_resets():
    env = jv.to_gym(dice())
    first = env.reset(seed=4)[0]
    assert env.np_random_seed == 4
    second = env.reset()[0]
    assert len({*first, *second}) == 6
    assert env.reset(seed=[6, 4, 4])[0].tolist() == first[[2, 0, 0]].tolist()
    assert env.reset()[0].tolist() == second[[2, 0, 0]].tolist()
    env.reset(seed=4)
    assert env.reset(seed=[6, None, None])[0].tolist() == [first[2], *second[1:]]

    obs = env.step([0, 0, 0])[0]
    kept, obs[:] = obs.copy(), -1
    options = {"reset_mask": np.array([True, False, False])}
    obs = env.reset(options=options)[0]
    assert (obs == kept).tolist() == [False, True, True] and "reset_mask" in options
    assert env.reset(seed=4, options=options)[0].tolist() == [first[0], *kept[1:]]
    assert len({jv.to_gym(dice()).reset()[0][0] for _ in range(3)}) == 3


@pytest.mark.optimized
def test_a_seeded_run_is_the_same_in_another_process():
    code = """
import gymnasium, sys
import jaxvec
was_lazy = "jax" not in sys.modules
env = gymnasium.make_vec("jaxvec:jaxvec/CartPole-v1", 2)
env.action_space.seed(3)
seen = [env.reset(seed=3)[0].tolist()]
for _ in range(40):
    action = env.action_space.sample()
    seen += [action.tolist(), env.step(action)[0].tolist()]
"""
    here = {}
    exec(code, here)
    there = subprocess.check_output([sys.executable, "-c", f"{code}print(was_lazy, seen)"])
    assert there.decode().strip() == f"True {here['seen']}"
    assert here["env"].metadata["autoreset_mode"] is AutoresetMode.NEXT_STEP
    assert repr(here["env"]).startswith("to_gym(TimeLimit(CartPole(num_envs=2")
    assert here["env"].spec.max_episode_steps == 500
    assert [picture.shape for picture in here["env"].render()] == [(160, 240, 3)] * 2


def test_exports_do_not_share_a_space():
    a, b = (jv.to_gym(dice()).single_action_space for _ in range(2))
    assert [a.sample() for _ in range(64)] != [b.sample() for _ in range(64)]


def test_results_are_the_callers_own(backend):
    env = started(jv.FrameStack(build(backend, num_envs=2, length=3), 2))
    kept = []
    for _ in range(3):
        *arrays, info = env.step(GO)
        kept.append((arrays[0], info["t"]))
        for array in (*arrays[1:], info["_t"]):
            array[:] = 0
    assert [(obs[0, 1], t[0]) for obs, t in kept] == [(1, 1), (2, 2), (0, 0)]
    assert info["final_obs"][1].tolist() == [2, 3]
    kept[-1][0][:] = info["final_obs"][1][:] = 9
    assert env.step(GO)[0].tolist() == [[0, 1]] * 2


@pytest.mark.parametrize("arrays", ["numpy", "jax"])
def test_nested_spaces_and_kinds_of_array(arrays):
    env = started(jv.TimeLimit(build("pure", "Mirror", 2), 2), arrays=arrays)
    kind = np.ndarray if arrays == "numpy" else jax.Array
    actions = [env.action_space.sample() for _ in range(2)]
    obs, *rest, _ = env.step(jax.tree.map(jnp.asarray, actions[0]))
    assert all(isinstance(leaf, kind) for leaf in jax.tree.leaves((obs, rest)))
    jax.tree.map(partial(np.testing.assert_array_equal, strict=kind is np.ndarray), obs, actions[0])
    final = env.step(actions[1])[-1]["final_obs"][1]
    jax.tree.map(lambda a, b: np.testing.assert_array_equal(a, b[1]), final, actions[1])


def test_jax_arrays_on_a_device():
    device = jax.devices("cpu")[1]
    env = started(counters("same_step"), arrays="jax", device=device)
    *arrays, info = [env.step(jnp.zeros(2, int)) for _ in range(3)][-1]
    for array in (*arrays, info["final_obs"], info["episode"]["r"], info["_episode"]):
        assert array.devices() == {device}
    assert info["final_obs"].tolist() == [3, 3]


def test_an_env_on_two_devices():
    mesh = jax.make_mesh((2,), ("lanes",), devices=jax.devices("cpu")[:2])
    env = started(jv.shard(jv.Monitor(build("pure", num_envs=2, length=2)), mesh))
    env.step(GO)[0][:] = 5
    obs, _, done, _, info = env.step(GO)
    assert (obs.tolist(), done.tolist(), info["final_obs"][1]) == ([0, 0], [True, True], 2)
    assert len(jax.tree.leaves(env.state)[0].devices()) == 2
    env.step(GO)
    assert env.reset(options={"reset_mask": np.array([True, False])})[0].tolist() == [0, 1]
    env.set_attr("length", [1, 3])
    assert env.step(GO)[2].tolist() == [True, False]
    env.reset(seed=0)
    assert jv.Monitor.stats(env.state)["count"] == 3


def test_arrays_too_large_to_pack():
    lanes = 2**15 + 1
    env = started(build("pure", num_envs=lanes, length=2))
    obs, reward, *_ = env.step(np.zeros(lanes, int))
    obs += reward
    *_, done, _, info = env.step(np.zeros(lanes, int))
    assert (obs == 2).all() and done.all() and info["final_obs"][-1] == 2


def test_packing_keeps_every_bit(x64):
    rng = np.random.default_rng(0)
    tree = [np.frombuffer(rng.bytes(48), code).reshape(2, -1) for code in "bhiqBHIQefd"]
    tree += [np.array([True, False]), np.array(np.nan), np.zeros(0)]
    packer = Packer([tree], ["one"])
    packed = jax.jit(packer.pack)(tree)
    assert len(packed) == 4
    for old, new in zip(tree, jax.jit(packer.unpack)(packed)[0], strict=True):
        assert (old.dtype, old.shape, old.tobytes()) == (new.dtype, new.shape, new.tobytes())


def test_64_bit_mode(x64, lenient):
    env = started(build("pure", "Echo", 2))
    obs, reward, *_ = env.step(np.full((2, 1), 0.5))
    assert (obs.tolist(), obs.dtype) == ([[1.25, 0.5]] * 2, np.float32)
    assert (reward.tolist(), reward.dtype) == ([1.5] * 2, np.float64)


def test_the_monitors_log_is_written(tmp_path):
    env = started(jv.Monitor(build("pure", num_envs=2, length=1), log_dir=tmp_path))
    for _ in range(3):
        env.step(GO)
    env.close()
    (log,) = tmp_path.iterdir()
    assert len(log.read_text().splitlines()) == 2 + 6


def test_a_host_env_can_be_reached_and_recovers_from_a_failure():
    class Doubles(jv.Wrapper):
        def advance(self, state, action, active):
            state, ts = self.env.advance(state, action, active)
            return state, ts.replace(info=ts.info | {"t": 2 * ts.info["t"]})

    env = jv.to_gym(jv.Monitor(Doubles(build("host", "Faulty", 2, fault="raise"))))
    env.reset(seed=3, options={"level": 1})
    assert env.get_attr("calls") == tuple([("reset", s, {"level": 1})] for s in (3, 4))
    env.set_attr("length", [1, 5])
    assert env.step(GO)[-1]["t"].tolist() == [0, 2]
    with pytest.raises(jv.HostEnvError, match=r"lane 1.*bad physics"):
        env.step([0, 1])
    assert env.reset()[0].tolist() == [0, 0]
    assert jv.Monitor.stats(env.state)["count"] == 1
    assert env.step(GO)[0].tolist() == [0, 1]


@pytest.mark.filterwarnings("ignore:.*precision lowered")
def test_envpool_can_be_exported():
    with jv.to_gym(jv.from_gym(envpool_cartpoles(2))) as env:
        env.reset()
        assert env.step(GO)[-1]["elapsed_step"].tolist() == [1, 1]


def test_misuse():
    env = jv.to_gym(counters("same_step"))
    for use in (partial(env.step, GO), env.render, lambda: env.state):
        with pytest.raises(gymnasium.error.ResetNeeded, match="Call reset"):
            use()
    env.reset(seed=0)
    for error, message, use in [
        (ValueError, "is 2 in lane 1", partial(env.step, np.array([0, 2]))),
        (ValueError, "is -1 in lane 0", partial(env.step, np.array([-1, 0]))),
        (ValueError, "in lane 0", partial(env.step, np.array([2**32, 0]))),
        (ValueError, "one action a lane", partial(env.step, GO[:, None])),
        (TypeError, "nothing is rounded", partial(env.step, np.zeros(2))),
        (ValueError, "one entry a lane", partial(env.reset, seed=[1])),
        (ValueError, "A seed must be", partial(env.reset, seed=-1)),
        (ValueError, r"bool\[2\]", partial(env.reset, options={"reset_mask": [0, 1]})),
        (TypeError, "takes no options", partial(env.reset, options={"low": 0})),
        (ValueError, "Did you mean 'length'", partial(env.set_attr, "lenght", 1)),
        (ValueError, "takes numbers", partial(env.set_attr, "length", "long")),
        (ValueError, "bypass", partial(env.call, "step")),
        (ValueError, "arrays must be", partial(jv.to_gym, dice(), "cupy")),
        (ValueError, "cannot be on", partial(jv.to_gym, dice(), device="cuda")),
        (TypeError, "takes a VecEnv", partial(jv.to_gym, Counter())),
    ]:
        with pytest.raises(error, match=message):
            use()
    assert env.step(GO)[0].tolist() == [1, 1]
    env.close()
    for use in (partial(env.step, GO), env.reset, partial(env.get_attr, "length")):
        with pytest.raises(jv.ClosedError):
            use()


@pytest.mark.filterwarnings("ignore:.*Box (observation|action) space")
@pytest.mark.filterwarnings("error:.*WARN")
@pytest.mark.parametrize("id", BUILT_IN)
def test_check_env_passes(id):
    env = gymnasium.make(f"jaxvec:jaxvec/{id}", render_mode="rgb_array")
    assert env.spec.max_episode_steps == BUILT_IN[id][1]
    check_env(env.unwrapped)


def test_a_users_id_works_in_gymnasium():
    jv.register("mine/Count-v0", Counter, max_episode_steps=2)
    env = gymnasium.make("jaxvec/mine.Count-v0", length=4)
    assert env.reset(seed=0) == (0, {"t": 0}) and env.metadata["render_modes"] == []
    assert env.step(0) == (1, 1, False, False, {"t": 1})
    env.unwrapped.step(0)
    twins = [copy.deepcopy(env), pickle.loads(pickle.dumps(env)), env]
    assert [twin.step(0)[:4] for twin in twins] == [(3, 1, False, True)] * 3
    assert [env.step(0)[1:3] for _ in range(2)] == [(1, True), (0, True)]

    batch = gymnasium.make_vec("jaxvec/mine.Count-v0", 2, autoreset_mode="SameStep")
    batch.reset()
    batch.step(GO)
    batch.set_attr("length", [2, 9])
    assert [x.tolist() for x in batch.step(GO)[2:4]] == [[True, False], [True, True]]
    assert jv.to_gym(jv.make("mine/Count-v0", length=4)).spec.kwargs["length"] == 4
    # Gymnasium refuses this id, which is no reason for jaxvec to.
    jv.register("Count to three", Counter)
    del registry["Count to three"], registry["mine/Count-v0"]


@pytest.mark.tuning
@pytest.mark.parametrize("wrap", [jv.Monitor, jv.FlattenObservation])
@pytest.mark.sampled
def test_the_short_path_gives_what_the_long_one_does(wrap, mode):
    env = wrap(jv.make("CartPole-v1", 3, autoreset=mode, max_episode_steps=12))
    short, long = jv.to_gym(env), jv.to_gym(env)
    for export in (short, long):
        export.reset(seed=0)
    assert short._driver.quick_step
    long._driver.quick_step = None
    for _ in range(30):
        steps = [export.step(np.array([0, 1, 1])) for export in (short, long)]
        for *_, info in steps:
            for part in (info, info.get("final_info", {})):
                if episode := part.get("episode"):
                    episode["t"] = episode["t"] > 0
        assert data_equivalence(*steps, exact=True)
