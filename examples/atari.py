"""PPO on Atari: an episode a life and clipped rewards, while the monitor keeps the game's score.

The default is a short run. Learning to play takes about ten million steps, and an accelerator.
"""

import jax
import jax.numpy as jnp
import ppo

import jaxvec as jv

DQN_PROTOCOL = {
    "episodic_life": True,
    "reward_clipping": True,
    "use_fire_reset": True,
    "noop_max": 30,
    "repeat_action_probability": 0,
}
SETTINGS = ppo.Settings(
    total_steps=20_000,
    num_envs=8,
    epochs=4,
    minibatches=4,
    learning_rate=2.5e-4,
    gamma=0.99,
    gae_lambda=0.95,
    clip=0.1,
    entropy_weight=0.01,
    hidden=(256,),
)


def patches(images, stride):
    """Cut out squares two strides wide. On a CPU, XLA's own convolution is slow inside a loop."""
    batch, side = len(images), images.shape[1] // stride
    cells = images.reshape(batch, side, stride, side, -1).swapaxes(2, 3)
    cells = cells.reshape(batch, side, side, -1)
    halves = slice(-1), slice(1, None)
    return jnp.concatenate([cells[:, rows, columns] for rows in halves for columns in halves], -1)


class PixelAgent(ppo.Agent):
    """The actor and the critic share two convolutions (Mnih et al., 2013)."""

    def init(self, key):
        heads_key, first_key, second_key = jax.random.split(key, 3)
        draw = jax.nn.initializers.orthogonal(2**0.5)
        filters = [draw(first_key, (8 * 8 * 4, 16)), draw(second_key, (4 * 4 * 16, 32))]
        return super().init(heads_key) | {"filters": filters}

    def count_features(self, space):
        return 9 * 9 * 32

    def features(self, params, obs):
        x = jnp.moveaxis(obs, 1, -1).astype(jnp.float32) / 255
        for filters, stride in zip(params["filters"], (4, 2), strict=True):
            x = jax.nn.relu(patches(x, stride) @ filters)
        return x.reshape(len(x), -1)


def main(argv=None):
    arguments = ppo.make_parser(__doc__, SETTINGS, env="ALE/Breakout-v5").parse_args(argv)
    env = jv.Monitor(jv.from_atari(arguments.env, SETTINGS.num_envs, **DQN_PROTOCOL), history=100)
    return ppo.train_and_report(env, PixelAgent(env, SETTINGS), SETTINGS, arguments)


if __name__ == "__main__":
    main()
