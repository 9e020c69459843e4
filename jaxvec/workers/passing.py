"""Lets values that cannot be arrays go around the buffers."""

from typing import Any

from jaxvec.support.opaque import OBJECTS, put_objects, take_objects
from jaxvec.workers import gym_api
from jaxvec.workers.buffers import Plan


class Passing:
    """An observation's objects leave in the info. An action's are set before the step."""

    def __init__(self, env: Any, plan: Plan) -> None:
        self.env, self.plan = env, plan
        self.objects: list[Any] = []

    def reset(self, **arguments: Any) -> tuple[Any, Any]:
        return self._split(*gym_api.as_two(self.env.reset(**arguments)))

    def step(self, action: Any) -> tuple[Any, ...]:
        action = put_objects(self.plan.action_space, action, self.objects)
        obs, *outcome, info = gym_api.as_five(self.env.step(action))
        obs, info = self._split(obs, info)
        return obs, *outcome, info

    def _split(self, obs: Any, info: Any) -> tuple[Any, Any]:
        obs, objects = take_objects(self.plan.observation_space, obs, 0, "The observation")
        return obs, {**gym_api.as_info(info), OBJECTS: objects}
