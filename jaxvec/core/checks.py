"""Checks the states that callers pass in."""

from typing import TYPE_CHECKING, Any

from jaxvec.core import lending
from jaxvec.core.state import State

if TYPE_CHECKING:
    from jaxvec.core.vec_env import VecEnv


def signature(env: "VecEnv") -> str:
    """Return what a state records of the env that made it."""
    return f"{stack_of(env)}, {env.num_envs} lanes, {env.autoreset}"


def check_state(env: "VecEnv", state: State) -> None:
    check_one_run(state)
    if state.made_by != signature(env):
        raise ValueError(
            f"This state belongs to another env ({state.made_by}), not to this one "
            f"({signature(env)}). Get one from this env's reset(), which keeps the other's "
            "statistics if it is given as state=."
        )


def check_lender(env: "VecEnv", state: State) -> None:
    """A state whose statistics are borrowed may have other lanes, but not other wrappers."""
    check_one_run(state)
    if (stack := stack_in(state)) != stack_of(env):
        raise lending.refusal(f"its stack is {stack}, and this one is {stack_of(env)}")


def check_one_run(state: State) -> None:
    check_argument("state", state, State)
    if state.batch_shape:
        raise ValueError(
            f"This state has leading axes {state.batch_shape}, as from vmap. Make this call under "
            "vmap too, or pick one run with `jax.tree.map(lambda x: x[0], state)`."
        )


def check_argument(name: str, value: Any, kind: type) -> None:
    if not isinstance(value, kind):
        raise TypeError(
            f"Expected the `{name}` of `state, ts = env.reset(seed)`, got {type(value).__name__}."
        )


def stack_in(state: State) -> str:
    return state.made_by.partition(",")[0]


def stack_of(env: "VecEnv") -> str:
    return " over ".join(type(layer).__name__ for layer in env.layers())
