"""PPO on Craftax-Classic. Every episode has a fresh world, built only when it is needed."""

import ppo
from craftax.craftax_env import make_craftax_env_from_name

import jaxvec as jv

SETTINGS = ppo.Settings(
    num_envs=64,
    rollout_steps=64,
    epochs=4,
    learning_rate=1e-3,
    gamma=0.99,
    gae_lambda=0.8,
    entropy_weight=0.01,
    hidden=(128, 128),
)


def main(argv=None):
    parser = ppo.make_parser(__doc__, SETTINGS, env="Craftax-Classic-Symbolic-v1")
    arguments = parser.parse_args(argv)
    model = jv.from_gymnax(make_craftax_env_from_name(arguments.env, auto_reset=False))
    # The observations are flags already, so they need no normalizer.
    env = jv.Monitor(jv.vectorize(model, SETTINGS.num_envs), history=100)
    return ppo.train_and_report(env, ppo.Agent(env, SETTINGS), SETTINGS, arguments)


if __name__ == "__main__":
    main()
