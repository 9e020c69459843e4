"""PPO on MuJoCo's HalfCheetah, stepped by a pool of workers inside the compiled update."""

import ppo

import jaxvec as jv

SETTINGS = ppo.Settings(
    num_envs=16, epochs=10, minibatches=16, learning_rate=5e-4, gamma=0.99, gae_lambda=0.95
)


def main(argv=None):
    arguments = ppo.make_parser(__doc__, SETTINGS, env="HalfCheetah-v5").parse_args(argv)
    env = ppo.prepare(jv.from_gym(arguments.env, SETTINGS.num_envs), SETTINGS)
    return ppo.train_and_report(env, ppo.Agent(env, SETTINGS), SETTINGS, arguments)


if __name__ == "__main__":
    main()
