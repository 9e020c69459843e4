"""PPO as it is written for gymnax: one env under `vmap`, and all of training in one `jit`.

Only `main` knows of jaxvec. With --gym the env is Gymnasium's, such as Hopper-v5, on the pool.
"""

import argparse

import jax
import jax.numpy as jnp
import optax
from ppo import make_network, run_network

import jaxvec as jv

NUM_ENVS, ROLLOUT_STEPS, EPOCHS, MINIBATCHES = 16, 128, 8, 8
GAMMA, GAE_LAMBDA, CLIP, REWARD_SCALE = 0.99, 0.95, 0.2, 0.05


def log_prob(weights, obs, action):
    mean = run_network(weights["actor"], obs)
    return jax.scipy.stats.norm.logpdf(action, mean, jnp.exp(weights["log_std"])).sum(1)


def value(weights, obs):
    return run_network(weights["critic"], obs)[:, 0]


def loss(weights, obs, action, old_log_prob, advantage, target):
    ratio = jnp.exp(log_prob(weights, obs, action) - old_log_prob)
    advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
    gain = jnp.minimum(ratio * advantage, jnp.clip(ratio, 1 - CLIP, 1 + CLIP) * advantage)
    return 0.5 * ((value(weights, obs) - target) ** 2).mean() - gain.mean()


def make_train(env, env_params, total_steps):
    """Return `train(key)`, which gives the mean return of the episodes that each update saw end."""
    actions, (inputs,) = env.action_space(env_params), env.observation_space(env_params).shape
    optimizer = optax.chain(optax.clip_by_global_norm(0.5), optax.adam(1e-3))
    reset = jax.vmap(env.reset, in_axes=(0, None))
    step = jax.vmap(env.step, in_axes=(0, 0, 0, None))

    def play(runner, key):
        weights, env_state, obs, score = runner
        noise_key, step_key = jax.random.split(key)
        mean = run_network(weights["actor"], obs)
        action = mean + jnp.exp(weights["log_std"]) * jax.random.normal(noise_key, mean.shape)
        keys, clipped = jax.random.split(step_key, NUM_ENVS), action.clip(actions.low, actions.high)
        next_obs, env_state, reward, done, info = step(keys, env_state, clipped, env_params)
        # A truncated episode would have gone on, so only termination drops the next value.
        later = jnp.where(info["terminated"], 0, value(weights, info["final_obs"]))
        score += reward
        seen = obs, action, REWARD_SCALE * reward + GAMMA * later, done, score
        return (weights, env_state, next_obs, jnp.where(done, 0, score)), seen

    def look_back(later, now):
        error, done = now
        advantage = error + GAMMA * GAE_LAMBDA * jnp.where(done, 0, later)
        return advantage, advantage

    def update(carry, key):
        runner, opt_state = carry
        play_key, shuffle_key = jax.random.split(key)
        runner, seen = jax.lax.scan(play, runner, jax.random.split(play_key, ROLLOUT_STEPS))
        (obs, action, backup, done, score), weights = seen, runner[0]
        obs, action = (x.reshape(-1, x.shape[-1]) for x in (obs, action))
        values = value(weights, obs)
        errors = backup - values.reshape(done.shape)
        _, advantage = jax.lax.scan(look_back, jnp.zeros(NUM_ENVS), (errors, done), reverse=True)
        advantage = advantage.ravel()
        batch = obs, action, log_prob(weights, obs, action), advantage, advantage + values

        def learn(learner, rows):
            grads = jax.grad(loss)(learner[0], *(x[rows] for x in batch))
            changes, opt_state = optimizer.update(grads, learner[1])
            return (optax.apply_updates(learner[0], changes), opt_state), None

        shuffle = jax.vmap(lambda key: jax.random.permutation(key, len(obs)))
        rows = shuffle(jax.random.split(shuffle_key, EPOCHS)).reshape(EPOCHS * MINIBATCHES, -1)
        (weights, opt_state), _ = jax.lax.scan(learn, (weights, opt_state), rows)
        return ((weights, *runner[1:]), opt_state), score.mean(where=done)

    def train(key):
        actor_key, critic_key, reset_key, key = jax.random.split(key, 4)
        weights = {
            "actor": make_network(actor_key, (inputs, 64, 64, *actions.shape), 0.01),
            "critic": make_network(critic_key, (inputs, 64, 64, 1), 1.0),
            "log_std": jnp.zeros((1, *actions.shape)),
        }
        obs, env_state = reset(jax.random.split(reset_key, NUM_ENVS), env_params)
        carry = (weights, env_state, obs, jnp.zeros(NUM_ENVS)), optimizer.init(weights)
        updates = max(1, total_steps // (NUM_ENVS * ROLLOUT_STEPS))
        return jax.lax.scan(update, carry, jax.random.split(key, updates))[1]

    return train


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", default="Pendulum-v1", help="an env whose actions are a Box")
    parser.add_argument("--gym", action="store_true", help="use Gymnasium's env of that id")
    parser.add_argument("--steps", type=int, default=300_000, help="env steps in all")
    parser.add_argument("--seed", type=int, default=0, help="seeds the env and the agent")
    arguments = parser.parse_args(argv)
    with (jv.from_gym if arguments.gym else jv.make)(arguments.env, NUM_ENVS) as batch:
        env, env_params = jv.to_gymnax(batch)
        train = jax.jit(make_train(env, env_params, arguments.steps))
        returns = train(jax.random.key(arguments.seed))
        first, last = (float(jnp.nanmean(part)) for part in (returns[:2], returns[-5:]))
    print(f"Mean return: {first:.1f} at the start, {last:.1f} at the end")
    return last


if __name__ == "__main__":
    main()
