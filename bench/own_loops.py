"""Each library's own `vmap` and autoreset, behind one interface."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax

import jaxvec as jv


class Loop(NamedTuple):
    # `reset(keys)` gives `state, obs, mask`, and `step(keys, state, action)` adds `reward, done`.
    reset: Callable
    step: Callable


def gymnax_style(env):
    params = env.default_params

    def reset(key):
        obs, state = env.reset(key, params)
        return state, obs, None

    def step(key, state, action):
        # gymnax gives two flags, and Craftax one.
        obs, state, reward, *flags, _ = env.step(key, state, action, params)
        return state, obs, None, reward, flags[0] | flags[-1]

    return jv.from_gymnax(env), {"vmap": Loop(jax.vmap(reset), jax.vmap(step))}


def gymnax_game(id):
    import gymnax

    return gymnax_style(gymnax.make(id)[0])


def craftax_game(id):
    from craftax.craftax_env import make_craftax_env_from_name

    model, loops = gymnax_style(make_craftax_env_from_name(id, auto_reset=True))
    env = make_craftax_env_from_name(id, auto_reset=False)
    reset = partial(env.reset, params=env.default_params)

    def step(keys, state, action):
        """Craftax's optimistic resets: a world for every 16 lanes, and any more ends share them."""
        step = jax.vmap(partial(env.step, params=env.default_params))
        obs, state, reward, done, _ = step(keys, state, action)
        worlds = jax.vmap(reset)(keys[: len(keys) // 16])
        picks = done.cumsum() % (len(keys) // 16)
        obs, state = jv.select(done, jax.tree.map(lambda x: x[picks], worlds), (obs, state))
        return state, obs, None, reward, done

    return model, {"optimistic": loops["vmap"]._replace(step=step)}


def octax_game(id):
    from octax.environments import create_environment
    from octax.wrappers import OctaxGymnaxWrapper

    return gymnax_style(OctaxGymnaxWrapper(create_environment(id)[0]))


def pgx_game(id):
    import pgx
    from pgx.experimental import auto_reset

    env = pgx.make(id)

    def reset(key):
        state = env.init(key)
        return state, state.observation, state.legal_action_mask

    def step(key, state, action):
        state = auto_reset(env.step, env.init)(state, action, key)
        return state, state.observation, state.legal_action_mask, state.rewards, state.terminated

    return jv.from_pgx(env), {"auto_reset": Loop(jax.vmap(reset), jax.vmap(step))}


def jumanji_game(id):
    import jumanji
    from jumanji import wrappers

    def loop(batch):
        def reset(keys):
            state, ts = batch.reset(jax.random.key_data(keys))
            return state, ts.observation, ts.observation.action_mask

        def step(keys, state, action):
            state, ts = batch.step(state, action)
            return state, ts.observation, ts.observation.action_mask, ts.reward, ts.last()

        return Loop(reset, step)

    env = jumanji.make(id)
    return jv.from_jumanji(env), {
        "AutoResetWrapper": loop(wrappers.VmapWrapper(wrappers.AutoResetWrapper(env))),
        "VmapAutoResetWrapper": loop(wrappers.VmapAutoResetWrapper(env)),
    }


def timestep_loop(reset, step, is_done):
    def shown(ts):
        return ts, ts.observation, None

    def own_step(key, ts, action):
        ts = step(ts, action)
        return *shown(ts), ts.reward, is_done(ts)

    return Loop(jax.vmap(lambda key: shown(reset(key))), jax.vmap(own_step))


def xland_game(id):
    import xminigrid
    from xminigrid.wrappers import GymAutoResetWrapper

    env, params = xminigrid.make(id)
    own = GymAutoResetWrapper(env)
    loop = timestep_loop(
        lambda key: own.reset(params, key), lambda *x: own.step(params, *x), lambda ts: ts.last()
    )
    return jv.from_xminigrid(env, params), {"GymAutoResetWrapper": loop}


def navix_game(id):
    import navix

    env = navix.make(id)
    return jv.from_navix(env), {"vmap": timestep_loop(env.reset, env.step, lambda ts: ts.is_done())}


def jaxmarl_game(id):
    import jaxmarl

    env = jaxmarl.make(id)

    def shown(obs, state):
        masks = env.get_avail_actions(state) if "SMAX" in id else None
        return state, {name: obs[name] for name in env.agents}, masks

    def step(key, state, action):
        obs, state, reward, done, _ = env.step(key, state, action)
        return *shown(obs, state), reward, done["__all__"]

    loop = Loop(jax.vmap(lambda key: shown(*env.reset(key))), jax.vmap(step))
    return jv.from_jaxmarl(env), {"vmap": loop}
