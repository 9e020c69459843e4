"""`from_atari`: Atari games, with ALE's native preprocessing."""

from typing import Any

import gymnasium
import loky
from gymnasium.vector import AutoresetMode

from jaxvec.backends.host import as_info_spaces
from jaxvec.backends.ready import ReadyEnv
from jaxvec.core import Autoreset, VecEnv, as_autoreset
from jaxvec.support.arguments import check_count, check_names, check_real
from jaxvec.support.extras import needs
from jaxvec.workers.atari import AtariVector

# ALE's settings that may be passed on. Each number has the least value that it can take.
_LEAST = {"frameskip": 1, "img_height": 1, "img_width": 1, "stack_num": 1, "num_threads": 1}
_FLAGS = ("full_action_space", "grayscale", "maxpool")
_MAX_GAMES = 2**14


def from_atari(
    game: str,
    num_envs: int = 1,
    *,
    repeat_action_probability: float = 0.25,
    noop_max: int = 0,
    use_fire_reset: bool = False,
    episodic_life: bool = False,
    reward_clipping: bool = False,
    max_num_frames_per_episode: int = 108_000,
    autoreset: Autoreset = "same_step",
    **settings: Any,
) -> VecEnv:
    """Return Atari games as a `VecEnv` of `uint8[4, 84, 84]` stacks, which works under `jit`.

    Args:
        game: A name such as "Pong" or "ALE/Pong-v5".
        repeat_action_probability: The chance, at each frame, that the last action sticks.
        noop_max: A game starts with a random number of idle frames, below this.
        use_fire_reset: Press FIRE at the start of each game.
        episodic_life: End an episode at each lost life, while the game goes on.
        reward_clipping: Give only each reward's sign.
        max_num_frames_per_episode: Truncate a game after this many frames.
        autoreset: "same_step" or "next_step".
        **settings: ALE's `frameskip`, `img_height`, `img_width`, `stack_num`, `grayscale`,
            `maxpool`, `full_action_space` and `num_threads`.
    """
    with needs("atari"):
        from ale_py.vector_env import AtariVectorEnv

    mode = as_autoreset(autoreset)
    if mode == "disabled" or (episodic_life and mode != "same_step"):
        raise ValueError(
            'ALE cannot hold one game still, so from_atari takes autoreset="same_step", or '
            '"next_step" without episodic_life. For the others, use jv.from_gym.'
        )
    num_envs = check_count("num_envs", num_envs, high=_MAX_GAMES)
    check_names(settings, [*_LEAST, *_FLAGS], "setting of from_atari")
    settings = {"frameskip": 4, "num_threads": min(num_envs, loky.cpu_count())} | settings
    settings |= {k: check_count(k, settings[k], n) for k, n in _LEAST.items() if k in settings}
    frames = check_count("max_num_frames_per_episode", max_num_frames_per_episode)
    games = AtariVectorEnv(
        _find_rom(game),
        num_envs,
        repeat_action_probability=check_real(
            "repeat_action_probability", repeat_action_probability, 0, 1
        ),
        noop_max=check_count("noop_max", noop_max, 0),
        use_fire_reset=bool(use_fire_reset),
        reward_clipping=False,
        max_num_frames_per_episode=frames,
        autoreset_mode=AutoresetMode[mode.upper()],
        **settings,
    )
    runner = AtariVector(games, -(-frames // settings["frameskip"]), episodic_life, reward_clipping)
    infos = as_info_spaces(("score", "game_over") if episodic_life or reward_clipping else ())
    env = ReadyEnv(runner, lambda _, declared: (declared.reward, infos), game)
    env.score_key = "score" if reward_clipping else None
    env.game_over_key = "game_over" if episodic_life else None
    return env


def _find_rom(game: str) -> str:
    """Importing ALE has registered its games of one player, with Gymnasium."""
    specs = [x for x in gymnasium.registry.values() if x.namespace == "ALE" and "game" in x.kwargs]
    roms = {spec.name: spec.kwargs["game"] for spec in specs}
    if not isinstance(game, str):
        raise TypeError(f'game must be a name such as "Pong", got {game!r}.')
    name = game.removeprefix("ale_py:").removeprefix("ALE/").removesuffix("-v5")
    name = next((x for x in roms if x.lower() == name.lower().replace("_", "")), name)
    check_names([name], roms, "game of ALE")
    return roms[name]
