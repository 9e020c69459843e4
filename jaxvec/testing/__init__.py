"""`check_env`: finds the mistakes that people make in envs and wrappers."""

import copy

import jax

from jaxvec.backends.pure import PureEnv, vectorize
from jaxvec.core import Env, VecEnv, Wrapper, seeds
from jaxvec.support.arguments import check_count
from jaxvec.support.doors import way_in
from jaxvec.testing.faults import EnvCheckError, explained
from jaxvec.testing.playing import check_lanes_held, check_play
from jaxvec.testing.tracing import check_hooks, check_methods
from jaxvec.wrappers.normalize import NormalizeObservation
from jaxvec.wrappers.time_limit import TimeLimit

__all__ = ["EnvCheckError", "check_env"]

_LANES = 32


def check_env(env: Env | VecEnv, *, steps: int = 500, seed: jax.Array | int = 0) -> None:
    """Raise `EnvCheckError` at the first fault of an env or a stack of wrappers.

    The code is traced, and then `steps` random actions are played: legal ones, if there is an
    `action_mask`. A host env is reset and
    stepped for real, so its earlier states become stale.
    """
    steps, key = check_count("steps", steps), seeds.as_key(seed)
    if isinstance(env, Env):
        return _check_model(env, None, steps, key)
    if not isinstance(env, VecEnv):
        raise TypeError(
            f"check_env takes an instance of jv.Env or a VecEnv, got {env!r}. For a class, write "
            "check_env(MyEnv()); for a Gymnasium env, check_env(jv.from_gym(factory))."
            f"{way_in(env)}"
        )

    # From the inside out, so that the layer at fault is blamed and no outer one can hide it.
    limit = env.max_episode_steps
    # A host env's agents are checked once the layer over it has said which are there.
    unlisted = env.unwrapped.lineup if any(x.agents for x in env.layers()) else None
    for layer in reversed(list(_without_logs(env).layers())):
        if isinstance(layer, PureEnv):
            _check_model(layer.model, limit, steps, key)
        elif type(layer) is not TimeLimit and layer.lineup is not unlisted:
            check_hooks(layer, key)
            check_play(_limited(layer, limit), layer, steps, key)
            check_lanes_held(layer, key)


def _without_logs(env: VecEnv) -> VecEnv:
    """Like `frozen`, but a normalizer with no statistics goes on learning them."""
    if not isinstance(env, Wrapper):
        return env
    twin = copy.copy(env)
    twin.env = _without_logs(env.env)
    twin.is_frozen = not (isinstance(env, NormalizeObservation) and env.is_blank)
    return twin


def _check_model(model: Env, limit: int | None, steps: int, key: jax.Array) -> None:
    with explained(model):
        env = vectorize(model, _LANES)
    check_methods(env)
    check_play(_limited(env, limit), model, steps, key)


def _limited(env: VecEnv, limit: int | None) -> VecEnv:
    """An inner layer need be right only for as long as the whole stack lets an episode last."""
    return env if limit is None or limit == env.max_episode_steps else TimeLimit(env, limit)
