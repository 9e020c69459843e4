"""Runs Atari games on ALE's own vector env, whose emulators and preprocessing are native."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxvec.workers.ready import ReadyVector
from jaxvec.workers.runner import Infos


class AtariVector(ReadyVector):
    """ALE would restart the game at a lost life, and keep no true score. So those are done here."""

    takes_lane_seeds = True

    def __init__(self, env: Any, steps: int, ends_at_lives: bool, clips: bool) -> None:
        super().__init__(env)
        self._steps, self._ends_at_lives, self._clips = steps, ends_at_lives, clips
        self._lives, self._is_owed = np.zeros(env.num_envs, int), False

    def time_limit(self) -> int:
        return self._steps

    def settle(self) -> None:
        if self._is_owed:
            self._receive()

    def call(self, name: Any, args: Any, kwargs: Any, lanes: Sequence[int]) -> list[Any]:
        raise TypeError(
            "from_atari's games cannot be drawn or reached one by one. For that, use "
            'jv.from_gym("ale_py:ALE/Pong-v5", render_mode="rgb_array"), with your game.'
        )

    def close(self) -> None:
        self.settle()
        # ALE ends its threads only when it is let go.
        vars(self.env).pop("ale", None)

    def _restart(self, seeds: Any, options: Any) -> Any:
        if options:
            raise TypeError("from_atari's games take no options.")
        if seeds is not None and max(seeds) >= 2**31:
            raise ValueError(f"ALE takes seeds below 2^31, got {max(seeds)}.")
        obs, info = self.env.reset(seed=seeds and np.array(seeds))
        self._lives = info["lives"]
        return obs, info

    def _send(self, action: Any) -> Callable[[], Any]:
        self.env.send(action)
        self._is_owed = True
        return self._receive

    def _end_step(self, receive: Callable[[], Any], infos: Infos | None) -> Infos | None:
        """Both cores wait for this, with cold caches, so a step with no end does the least."""
        buffers, results = self.buffers, receive()
        obs, _, terminated, truncated, info = results
        if 1 in terminated.tobytes() + truncated.tobytes() + self._idle.tobytes():
            return super()._end_step(lambda: results, infos)
        self._take_obs(obs)
        buffers.reward[...], buffers.terminated[...], buffers.truncated[...] = results[1:4]
        self._write_infos(buffers.after_step, info, buffers.mask, infos and infos[0])
        return infos

    def _take_obs(self, obs: Any) -> None:
        # ALE makes a new array at each step.
        self.buffers.after_step.adopt(obs)

    def _receive(self) -> Any:
        self._is_owed = False
        obs, score, terminated, truncated, info = self.env.recv()
        if not (self._ends_at_lives or self._clips):
            return obs, score, terminated, truncated, info
        game_over, lives = terminated | truncated, info["lives"]
        if self._ends_at_lives:
            # Some games show no lives for a few frames before they end.
            lost = ~game_over & (lives < self._lives) & (lives > 0)
            terminated, self._lives = terminated | lost, lives
            finals = info.get("final_obs", obs)
            info["final_obs"] = [(obs if is_lost else finals)[i] for i, is_lost in enumerate(lost)]
        report = {"score": score, "game_over": game_over}
        info |= report
        if self.same_step:
            going_on = dict.fromkeys(("_score", "_game_over"), ~(terminated | truncated))
            info |= going_on | {"final_info": report}
        return obs, np.sign(score) if self._clips else score, terminated, truncated, info
