"""The four-value interface of Baselines and old gym."""

import threading
from functools import cache, partial

import gymnasium
import host_envs
import jax
import numpy as np
import pygame
import pytest
from kit import build

import jaxvec as jv

GO = np.zeros(2, int)


@cache
def counters():
    return build("pure", num_envs=2)


def started(env, **arguments):
    export = jv.to_baselines(env, **arguments)
    export.reset(seed=0)
    return export


@pytest.mark.parametrize(
    ("backend", "mode"),
    [("pure", "same_step"), ("pure", "next_step"), ("host", "same_step"), ("host", "disabled")],
)
def test_the_ends_of_episodes(backend, mode):
    env = jv.to_baselines(jv.Monitor(jv.TimeLimit(build(backend, "Counter", 3, mode), 3)))
    env.set_attr("length", [2, 3, 10])
    assert env.reset(return_info=True)[1] == [{"t": 0}] * 3
    steps = [env.step([0, 0, 0]) for _ in range(4)]
    assert [step[0].tolist() for step in steps] == [[1, 1, 1], [0, 2, 2], [1, 0, 0], [0, 1, 1]]
    assert steps[0][3] == [{"t": 1}] * 3 and steps[0][3][0] is not steps[0][3][1]
    _, rewards, dones, (_, both, cut) = steps[2]
    assert (rewards.tolist(), dones.tolist()) == ([1, 1, 1], [False, True, True])
    ended = steps[1][3][0]
    assert 0 < ended["episode"].pop("t") < both["episode"].pop("t") == cut["episode"].pop("t")

    def last(n):
        seen = {"terminal_observation": n, "last_observation": n}
        return seen | {"t": n, "episode": {"r": n, "l": n}}

    assert ended == last(2)
    assert both == last(3) | {"TimeLimit.truncated": False}
    assert cut == last(3) | {"TimeLimit.truncated": True, "bad_transition": True}
    steps[3][0][:] = 7
    assert env.step([0, 0, 0])[0].tolist() == [1, 2, 2]
    assert jv.Monitor.stats(env.state)["count"] == 4


def test_spaces_and_attributes():
    cartpole = jv.make("CartPole-v1", 3)
    with jv.to_baselines(cartpole) as env:
        assert env.observation_space == env.single_observation_space
        assert env.action_space == env.single_action_space == gymnasium.spaces.Discrete(2)
        assert (len(env), env.unwrapped, env.closed) == (3, env, False)
        assert (env.spec.name, env.reward_range) == ("CartPole", (-np.inf, np.inf))
        assert env.metadata["render.modes"] == ["human", "rgb_array"]
        env.set_attr("masspole", [1, 2, 3])
        assert env.get_attr("total_mass") == (2, 3, 4)
        with pytest.raises(TypeError, match="workers=0"):
            env[0]

        env.reset()
        pictures, grid = env.get_images(), env.render("rgb_array")
        assert grid.shape == (320, 480, 3) and not grid[160:, 240:].any()
        assert (grid[160:, :240] == pictures[2]).all()
        assert env.render("human") is True
        assert (pygame.surfarray.array3d(pygame.display.get_surface()).swapaxes(0, 1) == grid).all()
    assert env.closed and not pygame.display.get_init()
    batched = jv.to_baselines(cartpole, batched_spaces=True)
    assert (batched.observation_space.shape, batched.action_space.shape) == ((3, 4), (3,))
    assert batched.single_observation_space.shape == (4,)


class Gated(host_envs.Counter):
    def __init__(self, entered, may_leave):
        super().__init__()
        self.entered, self.may_leave = entered, may_leave

    def step(self, action):
        self.entered.set()
        assert self.may_leave.wait(30)
        *results, info = super().step(action)
        return *results, info | {"text": "hello"}


def test_a_step_runs_while_the_caller_works():
    entered, may_leave = threading.Event(), threading.Event()
    env = jv.to_baselines(jv.from_gym(lambda: Gated(entered, may_leave), 2, workers=0))
    assert env.seed(5) == [5, 6]
    env.reset()
    actions = np.ones(2, int)
    env.step_async(actions)
    actions[:] = 0
    assert entered.wait(30)
    with pytest.raises(TimeoutError):
        env.step_wait(timeout=0.01)
    for use in (env.step, env.step_async, env.get_attr, env.call, env.call_async):
        with pytest.raises(RuntimeError, match="a step is pending"):
            use(GO)
    may_leave.set()
    assert env.step_wait()[3] == [{"t": 1, "text": "hello"}] * 2

    env.step_async(GO)
    assert env.reset(seed=[9, 8], options={"a": 1}).tolist() == [0, 0]
    with pytest.raises(RuntimeError, match="nothing to wait for"):
        env.step_wait()
    env.reset_async(return_info=True)
    assert env.reset_wait()[1] == [{"t": 0}] * 2
    env.call_async("calls")
    resets = [("reset", 6, None), ("reset", 8, {"a": 1}), ("reset", None, None)]
    assert env.call_wait()[1] == [resets[0], ("step", 1), ("step", 0), *resets[1:]]
    env.step_async(GO)
    env.close()


def test_a_lanes_env_can_be_read_and_replaced():
    env = jv.to_baselines(build("host", num_envs=2))
    assert [lane.length for lane in env] == [3, 3]
    env[-1] = gymnasium.wrappers.TransformReward(env[1], lambda reward: 5.0)
    env.reset()
    assert env.step(GO)[1].tolist() == [1, 5]
    with pytest.raises(ValueError, match="spaces cannot change"):
        env[0] = host_envs.Echo()
    with pytest.raises(ValueError, match="another lane's"):
        env[0] = env[1]
    with jv.to_baselines(build("pool")) as pool, pytest.raises(TypeError, match="workers=0"):
        pool[0]


def test_early_resets_can_be_forbidden():
    env = started(counters(), allow_early_resets=False)
    for _ in range(2):
        env.step_async(GO)
        with pytest.raises(RuntimeError, match="mid-episode"):
            env.reset()
        env.step_wait()
    assert env.step(GO)[2].all()
    env.reset()


def test_jax_arrays():
    env = started(counters(), arrays="jax")
    *arrays, infos = [env.step(GO) for _ in range(3)][-1]
    assert all(isinstance(x, jax.Array) for x in (*arrays, infos[0]["terminal_observation"]))


def test_a_ready_vector_env():
    make = partial(gymnasium.vector.SyncVectorEnv, [host_envs.Counter] * 2)
    with pytest.raises(TypeError, match="not in same-step mode"):
        jv.to_baselines(jv.from_gym(make()))
    env = started(jv.from_gym(make(autoreset_mode="SameStep")))
    assert [env.step(GO) for _ in range(3)][-1][3][1]["terminal_observation"] == 3
    assert env.get_attr("t") == (0, 0)


def test_calls_out_of_order():
    env = jv.to_baselines(counters())
    for use in (env.step, env.step_async):
        with pytest.raises(RuntimeError, match="Call reset"):
            use(GO)
    for use in (env.step_wait, env.reset_wait, env.call_wait):
        with pytest.raises(RuntimeError, match="nothing to wait for"):
            use()
    env.reset()
    with pytest.raises(ValueError, match="one action a lane"):
        env.step_async([0])
    env.close()
    for use in (partial(env.step, GO), partial(env.step_async, GO), env.step_wait, env.reset):
        with pytest.raises(jv.ClosedError):
            use()
