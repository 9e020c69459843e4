"""Starts the episodes in which a trained policy is scored or filmed."""

import jax

from jaxvec.compiler import depends_on
from jaxvec.core import State, TimeStep, VecEnv
from jaxvec.loops.policies import Policy
from jaxvec.support.pytrees import PyTree
from jaxvec.wrappers.normalize import NormalizeReward


def start_trial(
    env: VecEnv, act: Policy, carry: PyTree, key: jax.Array, lent: State | None
) -> tuple[State, TimeStep]:
    """Reset a frozen stack, unless the policy would see rewards that no statistics have scaled."""
    state, ts = env.reset(key if env.backend.takes_seeds else None, state=lent)
    is_blank = any(isinstance(layer, NormalizeReward) and layer.is_blank for layer in env.layers())

    def decide(reward: PyTree) -> PyTree:
        return act(key, carry, ts.replace(reward=reward))[:2]

    if lent is None and is_blank and depends_on(decide, ts.reward):
        raise ValueError(
            "The policy reads ts.reward, but NormalizeReward has no statistics, so it would get "
            "raw rewards. Pass the training run's state as state=, or give the wrapper stats=."
        )
    return state, ts
