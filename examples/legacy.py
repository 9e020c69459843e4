"""PPO on an env of the old `gym` package, with its four-value step. There is no flag to set."""

from functools import partial

import gym
import ppo

import jaxvec as jv

SETTINGS = ppo.Settings(total_steps=300_000)


def main(argv=None):
    arguments = ppo.make_parser(__doc__, SETTINGS, env="CartPole-v1").parse_args(argv)
    env = ppo.prepare(jv.from_gym(partial(gym.make, arguments.env), SETTINGS.num_envs), SETTINGS)
    return ppo.train_and_report(env, ppo.Agent(env, SETTINGS), SETTINGS, arguments)


if __name__ == "__main__":
    main()
