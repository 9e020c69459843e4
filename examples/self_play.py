"""One network learns Pgx's Connect Four by playing both sides, and then meets a random player."""

import argparse

import jax
import jax.numpy as jnp
import optax
import pgx
from ppo import make_network, run_network
from tqdm import trange

import jaxvec as jv

GAMES, MOVES, EPOCHS, MINIBATCHES, FILTERS = 512, 32, 2, 8, 16
GAE_LAMBDA, CLIP, ENTROPY_WEIGHT = 0.9, 0.2, 0.1
ROWS, COLUMNS = 6, 7


def judge(params, obs, legal):
    """Return the log-probabilities of the moves, and the value of the board to the mover."""
    filters, layers = params
    # A line of four fits in a 4x4 window, and looks the same wherever it is. This is a convolution,
    # written as a product because XLA's own is very slow inside a loop on a CPU.
    board = jnp.pad(obs, ((0, 0), (1, 1), (1, 1), (0, 0)))
    windows = [board[:, y : y + 4, x : x + 4] for y in range(ROWS - 1) for x in range(COLUMNS - 1)]
    features = jnp.stack(windows, 1).reshape(len(obs), -1, len(filters)).astype(float) @ filters
    output = run_network(layers, jax.nn.relu(features - 0.5).reshape(len(obs), -1))
    return jax.nn.log_softmax(jnp.where(legal, output[:, 1:], -1e9)), output[:, 0]


def loss(params, obs, legal, move, old_log_prob, advantage, target):
    logs, value = judge(params, obs, legal)
    ratio = jnp.exp(jnp.take_along_axis(logs, move[:, None], 1)[:, 0] - old_log_prob)
    advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
    gain = jnp.minimum(ratio * advantage, jnp.clip(ratio, 1 - CLIP, 1 + CLIP) * advantage).mean()
    entropy = -(jnp.exp(logs) * logs).sum(1).mean()
    return ((value - target) ** 2).mean() - gain - ENTROPY_WEIGHT * entropy


def estimate_advantages(seen, values, last_value):
    # The reward is a vector by player id, and a move is judged by the mover's entry.
    rewards = jnp.take_along_axis(seen.reward, seen.obs_info["player"][..., None], 2)[..., 0]

    def step_back(later, now):
        # The next move is the opponent's, whose gain is the mover's loss.
        (next_value, next_advantage), (reward, done, value) = later, now
        advantage = reward - jnp.where(done, 0, next_value + GAE_LAMBDA * next_advantage) - value
        return (value, advantage), advantage

    end = last_value, jnp.zeros_like(last_value)
    return jax.lax.scan(step_back, end, (rewards, seen.done, values), reverse=True)[1]


def train(env, updates, key):
    schedule = optax.linear_schedule(2e-3, 0, updates * EPOCHS * MINIBATCHES)
    optimizer = optax.chain(optax.clip_by_global_norm(0.5), optax.adam(schedule))

    def learn(learner, rows):
        params, opt_state = learner
        changes, opt_state = optimizer.update(jax.grad(loss)(params, *rows), opt_state)
        return (optax.apply_updates(params, changes), opt_state), None

    @jax.jit
    def update(learner, state, ts, key):
        def policy(key, carry, ts):
            logs, value = judge(learner[0], ts.obs, ts.obs_info["action_mask"])
            move = jax.random.categorical(key, logs)
            return carry, move, (jnp.take_along_axis(logs, move[:, None], 1)[:, 0], value)

        state, ts, seen, _ = jv.rollout(env, policy, state, ts, key, MOVES, carry=None)
        log_probs, values = seen.extras
        _, last_value = judge(learner[0], ts.obs, ts.obs_info["action_mask"])
        advantages = estimate_advantages(seen, values, last_value)
        legal = seen.obs_info["action_mask"]
        batch = seen.obs, legal, seen.action, log_probs, advantages, advantages + values
        # A minibatch is every move of some lanes.
        minibatches = [x.swapaxes(0, 1).reshape(MINIBATCHES, -1, *x.shape[2:]) for x in batch]
        for _ in range(EPOCHS):
            learner, _ = jax.lax.scan(learn, learner, minibatches)
        return learner, state, ts

    filter_key, init_key, reset_key, *keys = jax.random.split(key, updates + 3)
    state, ts = env.reset(reset_key)
    sizes = (ROWS - 1) * (COLUMNS - 1) * FILTERS, 64, 1 + env.single_action_space.n
    filters = 0.3 * jax.random.normal(filter_key, (4 * 4 * 2, FILTERS))
    params = filters, make_network(init_key, sizes, 0.01)
    learner = params, optimizer.init(params)
    for index in trange(updates, disable=None):
        learner, state, ts = jax.block_until_ready(update(learner, state, ts, keys[index]))
    return learner[0]


def win_rate(env, params, key, games=2048):
    """The network is player 0. Pgx draws who moves first."""

    def policy(key, carry, ts):
        legal = ts.obs_info["action_mask"]
        best = judge(params, ts.obs, legal)[0].argmax(1)
        move = jnp.where(ts.obs_info["player"] == 0, best, env.sample_action(key, legal))
        return carry, move, None

    return float((jv.evaluate(env, policy, key, games, carry=None).returns[:, 0] > 0).mean())


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="seeds the games and the network")
    parser.add_argument("--updates", type=int, default=40, help="each plays 16,384 moves")
    arguments = parser.parse_args(argv)
    env = jv.vectorize(jv.from_pgx(pgx.make("connect_four")), GAMES)
    train_key, match_key = jax.random.split(jax.random.key(arguments.seed))
    rate = win_rate(env, train(env, arguments.updates, train_key), match_key)
    print(f"Won {rate:.1%} of its games against a random player.")
    return rate


if __name__ == "__main__":
    main()
