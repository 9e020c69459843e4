"""Names the call that takes another library's env, for the error at a wrong one."""

from collections.abc import Iterable
from typing import Any

# For each library, as its classes' modules begin: the way in.
_DOORS = {
    "jaxvec": "jv.vectorize(env, num_envs)",
    "gymnax": "jv.from_gymnax(env, params)",
    "craftax": "jv.from_gymnax(env)",
    "octax": "jv.from_gymnax(octax.wrappers.OctaxGymnaxWrapper(env))",
    "pgx": "jv.from_pgx(env)",
    "navix": "jv.from_navix(env)",
    "xminigrid": "jv.from_xminigrid(env, params)",
    "jaxmarl": "jv.from_jaxmarl(env)",
    "jumanji": "jv.from_jumanji(env)",
    "brax": "jv.from_brax(env)",
    "mujoco_playground": "jv.from_playground(env)",
    "pettingzoo": "jv.from_pettingzoo(factory, num_envs)",
    "gymnasium": "jv.from_gym(factory, num_envs)",
    "gym": "jv.from_gym(factory, num_envs)",
}
_TAKES_TURNS = (
    "It is a turn-based (AEC) PettingZoo env, and jv.from_pettingzoo takes parallel ones: pass "
    "the module's `parallel_env` as the factory. For a game of turns, use jv.from_pgx, or convert "
    "it with pettingzoo.utils.conversions.turn_based_aec_to_parallel."
)


def library_of(env: Any) -> str | None:
    """Return the library whose interface `env` has, which is that of its deepest base class."""
    # Gymnasium's `EzPickle` is mixed into other libraries' envs too.
    bases = (cls for cls in reversed(type(env).__mro__) if cls.__name__ != "EzPickle")
    roots = (cls.__module__.partition(".")[0] for cls in bases)
    return next((root for root in roots if root in _DOORS), None)


def takes_turns(env: Any) -> bool:
    return hasattr(type(env), "agent_iter")


def way_in(env: Any) -> str:
    """Return a sentence that says how to bring `env` in, or nothing if that is not known."""
    if isinstance(env, tuple) and env and (advice := way_in(env[0])):
        return f" It is an env and its params, so unpack it.{advice}"
    if takes_turns(env):
        return f" {_TAKES_TURNS}"
    is_like_gymnax = hasattr(env, "step_env") and hasattr(env, "reset_env")
    library = library_of(env) or (is_like_gymnax and "gymnax")
    return f" It is an env of {library}: use {_DOORS[library]}." if library else ""


def check_door(door: str, env: Any, needed: Iterable[str], example: str) -> None:
    """Refuse an env that belongs at another door, or that lacks what this one calls."""
    library, name = library_of(env), type(env).__name__
    if isinstance(env, type):
        raise TypeError(f"{door} takes an env, as in `{example}`; got the class {env.__name__}.")
    if library and not _DOORS[library].startswith(f"jv.{door}("):
        raise TypeError(f"{door} cannot take {name}.{way_in(env)}")
    if missing := [attribute for attribute in needed if not hasattr(env, attribute)]:
        raise TypeError(
            f"{door} takes an env of that library, as in `{example}`, but {name} has no "
            f"`{missing[0]}`.{way_in(env)}"
        )
