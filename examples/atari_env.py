"""One Atari game with the usual preprocessing. It imports no JAX, so workers start quickly."""

import ale_py
import gymnasium
from gymnasium.wrappers import AtariPreprocessing

gymnasium.register_envs(ale_py)


class EpisodePerLife(gymnasium.Wrapper):
    """Ends an episode at each lost life, and reports the game's own reward and end in the info."""

    def __init__(self, env):
        super().__init__(env)
        self.game_over, self.obs, self.lives = True, None, 0

    def reset(self, *, seed=None, options=None):
        if self.game_over or seed is not None:
            self.obs, info = self.env.reset(seed=seed, options=options)
            self.game_over, self.lives = False, info["lives"]
        return self.obs, {}

    def step(self, action):
        self.obs, reward, terminated, truncated, info = self.env.step(action)
        lost_life, self.lives = info["lives"] < self.lives, info["lives"]
        self.game_over = terminated or truncated
        info = {"score": reward, "game_over": self.game_over}
        return self.obs, reward, terminated or lost_life, truncated, info


def make_game(id):
    """No-op starts, four frames a step, and 84x84 grey pictures."""
    return EpisodePerLife(AtariPreprocessing(gymnasium.make(id, frameskip=1)))
