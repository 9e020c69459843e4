"""An actor-critic over two half-batches: the policy acts for one while the other's envs step."""

import jax
import jax.numpy as jnp
import optax
import ppo

import jaxvec as jv

SETTINGS = ppo.Settings(total_steps=300_000, num_envs=16, rollout_steps=16, learning_rate=3e-3)


def collect(halves, act, runs, key):
    """Return each half's `(state, ts)` after a rollout, and what happened, with all the lanes."""
    first, second = halves

    def send(env, run, key):
        state, ts = run
        action = act(key, ts.obs)
        return env.send(state, action), (ts.obs, action)

    def turn(loop, keys):
        run, (pending, choice) = loop
        own_pending, own_choice = send(first, run, keys[0])
        other_run = second.recv(pending)
        sent = send(second, other_run, keys[1])
        run = first.recv(own_pending)
        return (run, sent), jax.tree.map(join, (own_choice, run[1]), (choice, other_run[1]))

    return jax.lax.scan(turn, runs, jax.random.split(key, (SETTINGS.rollout_steps, 2)))


def join(*halves):
    return jnp.concatenate(halves)


def train(halves, steps, seed):
    agent = ppo.Agent(halves[0], SETTINGS)
    optimizer = optax.chain(optax.clip_by_global_norm(0.5), optax.adam(SETTINGS.learning_rate))

    def loss(params, obs, action, ts):
        values, next_values = (
            jax.vmap(agent.value, (None, 0))(params, x) for x in (obs, ts.final_obs)
        )
        gains = jax.lax.stop_gradient(ppo.estimate_advantages(ts, values, next_values, SETTINGS))
        log_prob, _ = jax.vmap(agent.log_prob_and_entropy, (None, 0, 0))(params, obs, action)
        error = values - jax.lax.stop_gradient(values + gains)
        return (error**2).mean() / 2 - (log_prob * gains).mean()

    def update(loop, key):
        params, opt_state, runs = loop
        runs, (choices, ts) = collect(halves, lambda *args: agent.act(params, *args), runs, key)
        changes, opt_state = optimizer.update(jax.grad(loss)(params, *choices, ts), opt_state)
        return (optax.apply_updates(params, changes), opt_state, runs), None

    init_key, first_key, second_key, key = jax.random.split(jax.random.key(seed), 4)
    params, (state, ts) = agent.init(init_key), halves[1].reset(second_key)
    # The second half always has a step pending, so its envs also run during an update.
    action = agent.act(params, key, ts.obs)
    runs = halves[0].reset(first_key), (halves[1].send(state, action), (ts.obs, action))
    keys = jax.random.split(key, max(1, steps // (SETTINGS.num_envs * SETTINGS.rollout_steps)))
    (_, _, ((state, _), _)), _ = jax.lax.scan(update, (params, optimizer.init(params), runs), keys)
    return float(jnp.nanmean(jv.Monitor.stats(state)["returns"]))


def main(steps=SETTINGS.total_steps, seed=0):
    def make_half():
        env = jv.from_gym("CartPole-v1", SETTINGS.num_envs // 2)
        return jv.NormalizeReward(jv.Monitor(env, history=20), SETTINGS.gamma)

    with make_half() as first, make_half() as second:
        score = train((first, second), steps, seed)
    print(f"Mean return of the first half's last 20 episodes: {score:.1f}")
    return score


if __name__ == "__main__":
    main()
