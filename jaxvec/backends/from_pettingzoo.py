"""`from_pettingzoo`: PettingZoo's parallel envs."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from types import ModuleType
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, Tuple

from jaxvec.backends.factories import as_factories, lane_opener
from jaxvec.backends.host import HostEnv, InfoKeys, as_info_spaces
from jaxvec.backends.roster import Roster
from jaxvec.core import Autoreset, Info, VecEnv, as_autoreset
from jaxvec.core.lineup import AGENT_EVENTS
from jaxvec.support.extras import needs
from jaxvec.support.pytrees import select
from jaxvec.workers.parallel_game import FLAGS
from jaxvec.workers.runner import Factory, Runner
from jaxvec.workers.spare import game_extras

_USAGE = "from_pettingzoo takes a factory, as in `simple_spread_v4.parallel_env`, or a list of them"
_OWN_NAMES = {FLAGS, "alive", *AGENT_EVENTS, "world_state", "action_mask"}


def from_pettingzoo(
    env: str | Factory | Sequence[Factory] | ModuleType,
    num_envs: int | None = None,
    *,
    workers: int | None = None,
    own_thread: bool = True,
    timeout: float | None = 300.0,
    info_keys: InfoKeys = (),
    autoreset: Autoreset = "same_step",
    extras: bool = True,
    **make_kwargs: Any,
) -> VecEnv:
    """Return PettingZoo parallel envs as a `VecEnv` with `agents`, a game in each lane.

    The other arguments are those of `from_gym`.

    Args:
        env: A function that makes one parallel env, one such function a lane, an id in
            PettingZoo's registry, or a module that has a `parallel_env`.
        info_keys: The agents' infos that cross into JAX, where each is a dict by agent.
        extras: Give `world_state`, and masks that are in the agents' infos. To find out whether
            there are any, a spare env is made and reset.
    """
    infos = as_info_spaces(info_keys)
    # An info of this name is the mask, which needs no asking for.
    wants_masks = infos.pop("action_mask", None) is not None
    if taken := sorted(_OWN_NAMES & infos.keys()):
        raise ValueError(f"jaxvec writes info[{taken[0]!r}] itself, so info_keys cannot have it.")
    if isinstance(env, ModuleType):
        env = getattr(env, "parallel_env", None) or env.env
    elif isinstance(env, str):
        with needs("pettingzoo"):
            import pettingzoo

        # A worker has not run the imports that registered the id.
        env = partial(pettingzoo.make, "parallel", pettingzoo.spec("parallel", env))
    factories = as_factories(env, num_envs, make_kwargs, _USAGE)
    open_lanes = lane_opener(factories, workers, own_thread, timeout)
    survey = partial(_survey, infos, wants_masks, factories[0] if extras else None)
    games = Games("PettingZoo", open_lanes, len(factories), survey, as_autoreset(autoreset))
    return Roster(games, games.names)


class Games(HostEnv):
    """Unpacks the infos that a `ParallelGame` packs."""

    @property
    def names(self) -> tuple[Any, ...]:
        return tuple(cast(Dict, self.single_action_space))

    def _outcome(self, arrays: Iterable[jax.Array]) -> tuple[Any, Info]:
        obs, packed = super()._outcome(arrays)
        rows = zip(("alive", *AGENT_EVENTS[:2]), jnp.unstack(packed[FLAGS], axis=1), strict=True)
        info = {name: self._by_agent(row) for name, row in rows}
        for name in self.link.plan.info_spaces:
            if name == "world_state":
                info[name] = packed[name]
            elif name != FLAGS:
                info[name], info[f"_{name}"] = packed[name][0], self._by_agent(packed[name][1])
        if masks := self._masks(obs, info):
            info["action_mask"] = masks
        return obs, info

    def _masks(self, obs: Any, info: Info) -> dict[Any, Any]:
        """With no mask of its own an agent may do anything, so that no softmax is over nothing."""
        masks, reported = dict(info.get("action_mask", {})), info.pop("_action_mask", {})
        for name in self.names:
            if isinstance(obs[name], dict) and "action_mask" in obs[name]:
                masks[name], reported[name] = obs[name]["action_mask"], True

        def shown(name: Any, flags: jax.Array) -> jax.Array:
            return select(
                info["alive"][name] & reported[name], flags.astype(bool), jnp.asarray(True)
            )

        return {name: jax.tree.map(partial(shown, name), mask) for name, mask in masks.items()}

    def _by_agent(self, flags: jax.Array) -> dict[Any, jax.Array]:
        return dict(zip(self.names, flags.T, strict=True))


def _survey(
    infos: Mapping[str, Space],
    has_masks: bool,
    spare: Factory | None,
    runner: Runner,
    declared: Any,
) -> tuple[Space, Mapping[str, Space]]:
    if not declared.agents:
        raise TypeError("This env has one agent: use jv.from_gym(factory, num_envs).")
    names = declared.agents
    crossing: dict[str, Space] = {FLAGS: _flags(3, len(names))}
    by_agent = {key: Dict([(name, space) for name in names]) for key, space in infos.items()}
    if spare:
        state, in_infos = runner.ask_spare(spare, game_extras)
        crossing |= {} if state is None else {"world_state": state}
        has_masks |= in_infos
    if has_masks:
        actions = declared.action.items()
        choosers = [(name, _flags(int(x.n))) for name, x in actions if isinstance(x, Discrete)]
        by_agent |= {"action_mask": Dict(choosers)} if choosers else {}
    crossing |= {key: Tuple((space, _flags(len(names)))) for key, space in by_agent.items()}
    return declared.reward, crossing


def _flags(*shape: int) -> Box:
    return Box(0, 1, shape, np.bool_)  # type: ignore[arg-type]
