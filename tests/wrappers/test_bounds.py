"""Bounds that fields move, that lanes do not share, or that float32 cannot hold."""

from functools import partial

import host_envs
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from kit import play

import jaxvec as jv

pytestmark = pytest.mark.usefixtures("lenient")

READERS = {
    "ClipAction": ("max_torque", jv.ClipAction),
    "RescaleAction": ("max_torque", lambda env: jv.RescaleAction(jv.Monitor(env), -1, 1)),
    "DiscretizeAction": ("max_torque", lambda env: jv.DiscretizeAction(env, 3, low=-1)),
    "DiscretizeObservation": (
        "max_speed",
        lambda env: jv.DiscretizeObservation(jv.FlattenObservation(jv.FrameStack(env, 2)), 3),
    ),
}
VALUES = np.float32([2, 9])


def swept(wrap, field):
    return jax.vmap(lambda x: play(wrap(jv.make("Pendulum-v1", **{field: x})), 1)[1].reward)(VALUES)


def by_lane(wrap, field):
    return jv.Monitor(wrap(jv.make("Pendulum-v1", 2))).reset(0, fields={field: VALUES})


def drawn(wrap, field):
    model = jv.Randomize(jv.envs.Pendulum(), lambda key: {field: 2 + jax.random.uniform(key)})
    return wrap(jv.vectorize(model, 2))


def assigned(wrap, field):
    return jv.to_gym(wrap(jv.make("Pendulum-v1", 2))).set_attr(field, list(VALUES))


@pytest.mark.parametrize("name", READERS)
@pytest.mark.parametrize("vary", [swept, by_lane, drawn, assigned])
def test_a_wrapper_refuses_only_the_fields_that_move_its_bounds(name, vary):
    field, wrap = READERS[name]
    with pytest.raises(ValueError, match=f"{name} reads the .* bounds once"):
        vary(wrap, field)
    vary(wrap, "g")


def test_bounds_that_the_user_gives_do_not_move():
    def speed(max_torque):
        env = jv.make("Pendulum-v1", g=0, max_torque=max_torque)
        env = jv.ClipAction(jv.TransformAction(env, lambda action: action, Box(-8, 8, (1,))))
        state, first = env.reset(0)
        return env.step(state, [[50.0]])[1].obs[0, 2] - first.obs[0, 2]

    np.testing.assert_allclose(jax.vmap(speed)(jnp.array([2.0, 8.0])), [0.3, 1.2], 1e-5)
    swept(lambda env: jv.DiscretizeAction(env, 3, low=-1, high=1), "max_torque")
    jv.ClipAction(jv.make("Pendulum-v1", 2)).reset(0, fields={"max_torque": [2, 2]})


class Dial(jv.Env):
    n: int = 2
    observation_space = action_space = property(lambda self: Discrete(self.n))

    def reset(self, key):
        return None, 0, {}

    def step(self, key, state, action):
        return None, action, 0.0, False, False, {}


def test_a_discrete_range_that_moves_is_not_clamped_sampled_or_flattened():
    def step(n):
        env = jv.vectorize(Dial(n), 1)
        return env.step(env.reset(0)[0], (n - 1)[None])[1].obs[0]

    assert jax.vmap(step)(jnp.array([2, 5])).tolist() == [1, 4]
    for use in (lambda env: env.sample_action(0), jv.FlattenObservation, jv.TimeAwareObservation):
        with pytest.raises(ValueError, match="bounds"):
            jax.jit(lambda n, use=use: use(jv.vectorize(Dial(n), 1)))(5)


def test_a_box_that_moves_leaves_the_discrete_parts_clamped():
    class Mixed(Dial):
        reach: float = 1.0
        observation_space = Discrete(3)
        action_space = property(lambda self: Dict(u=Box(-self.reach, self.reach), k=Discrete(3)))

        def step(self, key, state, action):
            return super().step(key, state, action["k"])

    env = jv.vectorize(Mixed(), 1)
    state, _ = env.reset(0, fields={"reach": [5.0]})
    assert jax.jit(env.step)(state, {"u": jnp.zeros((1, 1)), "k": jnp.array([9])})[1].obs == 2


class Strict(host_envs.Counter):
    def __init__(self, space):
        super().__init__()
        self.action_space = space

    def step(self, action):
        assert self.action_space.contains(action)
        return super().step(action)


def test_an_action_at_a_float64_bound_is_inside_it():
    space = Box(np.array([-0.4, 0.1, -0.7]), np.array([0.4, 0.3, 1 / 3]), dtype=float)
    env = jv.from_gym(partial(Strict, space), workers=0)
    for wrapped, low, high in [(jv.ClipAction(env), -9, 9), (jv.RescaleAction(env, -1, 1), -1, 1)]:
        for value, bound in [(low, space.low), (high, space.high)]:
            wrapped.step(wrapped.reset(0)[0], np.full((1, 3), value))
            np.testing.assert_allclose(env.get_attr("calls")[0][-1][1], bound, 1e-6)


def test_rescaling_never_rounds_an_action_out_of_range():
    low = np.random.default_rng(0).normal(size=200).astype(np.float32)
    env = jv.from_gym(partial(Strict, Box(low, low + np.float32(0.7))), workers=0)
    env = jv.RescaleAction(env, -0.3, 0.9)
    assert env.step(env.reset(0)[0], env.action_space.high)[1].obs == 1


@pytest.mark.parametrize("workers", [0, 2])
def test_lanes_share_the_widest_observation_bounds(workers):
    def lane(low, high):
        space = Dict(x=Box(low, high, (1,)), n=Discrete(2))
        return partial(host_envs.Scripted, space, [{"x": [high], "n": 0}])

    with jv.from_gym([lane(0, 1), lane(-2, 0), lane(1, 5)], workers=workers) as env:
        assert env.single_observation_space == Dict(x=Box(-2, 5, (1,)), n=Discrete(2))
        assert env.reset(0)[1].obs["x"].ravel().tolist() == [1, 0, 5]
        if not workers:
            export = jv.to_baselines(env)
            export[0] = lane(-1, 3)()
            with pytest.raises(ValueError, match="cannot change"):
                export[0] = lane(0, 6)()


def test_lanes_cannot_differ_in_their_actions_bounds():
    with pytest.raises(ValueError, match="same spaces"):
        jv.from_gym([partial(Strict, Box(0, high)) for high in (1, 2)], workers=0)
