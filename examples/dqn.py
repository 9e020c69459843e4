"""DQN with a replay buffer, on Pendulum with its torque cut into five levels."""

import jax
import jax.numpy as jnp
import optax
from ppo import make_network, run_network

import jaxvec as jv

LANES, STEPS, CAPACITY, BATCH, GAMMA = 8, 20_000, 2**16, 128, 0.98


def main():
    env = jv.DiscretizeAction(jv.make("Pendulum-v1", LANES), bins=5, points="ends")
    optimizer = optax.adam(optax.linear_schedule(2e-3, 1e-4, STEPS))

    def greedy(params, obs):
        return run_network(params, obs).argmax(1)

    def loss(params, target, obs, action, reward, next_obs, terminated):
        # Only termination drops the next value: Pendulum's time limit is no part of the task.
        later = jnp.where(terminated, 0, run_network(target, next_obs).max(1))
        values = run_network(params, obs)[jnp.arange(BATCH), action]
        return optax.huber_loss(values, reward / 10 + GAMMA * later).mean()

    def step(loop, inputs):
        (params, target, opt_state, state, obs, replay), (t, key) = loop, inputs
        explore_key, action_key, replay_key = jax.random.split(key, 3)
        explore = jax.random.bernoulli(explore_key, jnp.maximum(0.05, 1 - t / 4000), (LANES,))
        action = jnp.where(explore, env.sample_action(action_key), greedy(params, obs))
        state, ts = env.step(state, action)

        # After an autoreset `ts.obs` opens the next episode, so learn from `ts.final_obs`.
        rows = (obs, action, ts.reward, ts.final_obs, ts.terminated)
        slots = (t * LANES + jnp.arange(LANES)) % CAPACITY
        replay = [column.at[slots].set(row) for column, row in zip(replay, rows, strict=True)]
        drawn = jax.random.randint(replay_key, (BATCH,), 0, jnp.minimum((t + 1) * LANES, CAPACITY))
        grads = jax.grad(loss)(params, target, *(column[drawn] for column in replay))
        changes, opt_state = optimizer.update(grads, opt_state)
        params = optax.apply_updates(params, changes)
        target = optax.incremental_update(params, target, 0.02)
        return (params, target, opt_state, state, ts.obs, replay), None

    params = make_network(jax.random.key(0), (3, 64, 64, 5), 0.1)
    state, ts = env.reset(1)
    one_row = (ts.obs, env.sample_action(0), ts.reward, ts.final_obs, ts.terminated)
    replay = [jnp.zeros((CAPACITY, *x.shape[1:]), x.dtype) for x in one_row]
    loop = (params, params, optimizer.init(params), state, ts.obs, replay)
    inputs = (jnp.arange(STEPS), jax.random.split(jax.random.key(2), STEPS))
    (params, *_), _ = jax.lax.scan(step, loop, inputs)

    score = jv.evaluate(env, lambda key, obs: greedy(params, obs), 3, episodes=100).returns.mean()
    print(f"Mean return over 100 episodes: {score:.1f}")
    return score


if __name__ == "__main__":
    main()
