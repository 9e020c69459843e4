"""PPO, compiled from env to optimizer, on a pure env or (with --gym) on Gymnasium's."""

import argparse
import time
from dataclasses import dataclass, replace
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
import optax
from gymnasium.spaces import Discrete
from matplotlib.figure import Figure
from tqdm import tqdm

import jaxvec as jv


@dataclass(frozen=True)
class Settings:
    total_steps: int = 1_000_000
    num_envs: int = 32
    rollout_steps: int = 128
    epochs: int = 6
    minibatches: int = 8
    learning_rate: float = 2e-3
    gamma: float = 0.98
    gae_lambda: float = 0.9
    clip: float = 0.2
    entropy_weight: float = 0.0
    hidden: tuple[int, ...] = (64, 64)


def make_network(key, sizes, last_gain):
    gains = [2**0.5] * (len(sizes) - 2) + [last_gain]
    keys = jax.random.split(key, len(gains))
    return [
        (jax.nn.initializers.orthogonal(gain)(key, shape), jnp.zeros((1, shape[1])))
        for key, gain, shape in zip(keys, gains, pairwise(sizes), strict=True)
    ]


def run_network(layers, x):
    for weights, bias in layers[:-1]:
        x = jnp.tanh(x @ weights + bias)
    return x @ layers[-1][0] + layers[-1][1]


class Agent:
    """A critic, and a categorical or Gaussian actor."""

    def __init__(self, env, settings):
        space = env.single_action_space
        self.discrete = isinstance(space, Discrete)
        self.outputs = int(space.n) if self.discrete else space.shape[0]
        self.sizes = (self.count_features(env.single_observation_space), *settings.hidden)

    def init(self, key):
        actor_key, critic_key = jax.random.split(key)
        return {
            "actor": make_network(actor_key, (*self.sizes, self.outputs), 0.01),
            "critic": make_network(critic_key, (*self.sizes, 1), 1.0),
            "log_std": jnp.zeros((1, self.outputs)),
        }

    def count_features(self, space):
        return space.shape[0]

    def features(self, params, obs):
        return obs

    def value(self, params, obs):
        return run_network(params["critic"], self.features(params, obs))[:, 0]

    def act(self, params, key, obs):
        output = run_network(params["actor"], self.features(params, obs))
        if self.discrete:
            return jax.random.categorical(key, output)
        return output + jnp.exp(params["log_std"]) * jax.random.normal(key, output.shape)

    def log_prob_and_entropy(self, params, obs, action):
        output = run_network(params["actor"], self.features(params, obs))
        if self.discrete:
            logs = jax.nn.log_softmax(output)
            chosen = jnp.take_along_axis(logs, action[:, None], 1)[:, 0]
            return chosen, -(jnp.exp(logs) * logs).sum(1).mean()
        logs = jax.scipy.stats.norm.logpdf(action, output, jnp.exp(params["log_std"]))
        return logs.sum(1), params["log_std"].sum()


def estimate_advantages(trajectory, values, next_values, settings):
    # A truncated episode would have gone on, so only termination drops the next value.
    targets = trajectory.reward + settings.gamma * jnp.where(trajectory.terminated, 0, next_values)

    def step_back(later, now):
        error, done = now
        advantage = error + settings.gamma * settings.gae_lambda * jnp.where(done, 0, later)
        return advantage, advantage

    steps = (targets - values, trajectory.done)
    return jax.lax.scan(step_back, jnp.zeros_like(values[0]), steps, reverse=True)[1]


def train(env, agent, settings, seed):
    """Train on an env that has a `Monitor`; return the steps and mean returns of each update."""
    batch_size = env.num_envs * settings.rollout_steps
    updates = max(1, settings.total_steps // batch_size)
    schedule = optax.linear_schedule(
        settings.learning_rate, 0, updates * settings.epochs * settings.minibatches
    )
    optimizer = optax.chain(optax.clip_by_global_norm(0.5), optax.adam(schedule, eps=1e-5))

    def loss(params, obs, action, old_log_prob, advantage, target):
        log_prob, entropy = agent.log_prob_and_entropy(params, obs, action)
        ratio = jnp.exp(log_prob - old_log_prob)
        advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
        clipped = jnp.clip(ratio, 1 - settings.clip, 1 + settings.clip)
        gain = jnp.minimum(ratio * advantage, clipped * advantage).mean()
        value_error = ((agent.value(params, obs) - target) ** 2).mean()
        return 0.5 * value_error - gain - settings.entropy_weight * entropy

    @jax.jit
    def update(params, opt_state, state, ts, key):
        rollout_key, shuffle_key = jax.random.split(key)

        def policy(key, obs):
            return agent.act(params, key, obs)

        def values_of(obs):
            return jax.vmap(agent.value, (None, 0))(params, obs)

        state, ts, seen = jv.rollout(env, policy, state, ts, rollout_key, settings.rollout_steps)
        values = values_of(seen.obs)
        advantages = estimate_advantages(seen, values, values_of(seen.final_obs), settings)
        log_prob, _ = jax.vmap(agent.log_prob_and_entropy, (None, 0, 0))(
            params, seen.obs, seen.action
        )
        batch = (seen.obs, seen.action, log_prob, advantages, advantages + values)

        def learn(learner, times):
            # A minibatch is some steps of every lane, so sharded lanes stay on their devices.
            params, opt_state = learner
            rows = (x[times].swapaxes(0, 1).reshape(-1, *x.shape[2:]) for x in batch)
            grads = jax.grad(loss)(params, *rows)
            changes, opt_state = optimizer.update(grads, opt_state)
            return (optax.apply_updates(params, changes), opt_state), None

        shuffle = jax.vmap(lambda key: jax.random.permutation(key, settings.rollout_steps))
        orders = shuffle(jax.random.split(shuffle_key, settings.epochs))
        minibatches = orders.reshape(settings.epochs * settings.minibatches, -1)
        (params, opt_state), _ = jax.lax.scan(learn, (params, opt_state), minibatches)
        return params, opt_state, state, ts, jnp.nanmean(jv.Monitor.stats(state)["returns"])

    init_key, reset_key, *keys = jax.random.split(jax.random.key(seed), updates + 2)
    params = agent.init(init_key)
    opt_state = optimizer.init(params)
    state, ts = env.reset(reset_key)
    returns = []
    with tqdm(total=updates * batch_size, unit="step", unit_scale=True, disable=None) as bar:
        for key in keys:
            params, opt_state, state, ts, recent = update(params, opt_state, state, ts, key)
            returns.append(float(recent))
            bar.set_postfix_str(f"return {returns[-1]:.1f}", refresh=False)
            bar.update(batch_size)
    return batch_size * np.arange(1, updates + 1), returns


class HelpFormatter(argparse.ArgumentDefaultsHelpFormatter, argparse.RawDescriptionHelpFormatter):
    pass


def make_parser(description, settings, **defaults):
    parser = argparse.ArgumentParser(description=description, formatter_class=HelpFormatter)
    parser.add_argument("--env", help="the env's id")
    parser.add_argument("--seed", type=int, default=0, help="seeds the env and the agent")
    parser.add_argument("--steps", type=int, default=settings.total_steps, help="env steps in all")
    parser.add_argument("--plot", default="learning_curve.png", help="where the curve goes")
    parser.add_argument(
        "--shard",
        action="store_true",
        help="spread the lanes over all devices; on a CPU, set JAX_NUM_CPU_DEVICES to the cores",
    )
    parser.set_defaults(**defaults)
    return parser


def train_and_report(env, agent, settings, arguments):
    env, started = jv.shard(env) if arguments.shard else env, time.perf_counter()
    with env:
        steps, returns = train(
            env, agent, replace(settings, total_steps=arguments.steps), arguments.seed
        )
    seconds = time.perf_counter() - started
    if jax.process_index() > 0:
        return returns[-1]

    figure = Figure(layout="tight")
    axes = figure.add_subplot(title=arguments.env, xlabel="steps", ylabel="mean recent return")
    axes.plot(steps, returns)
    figure.savefig(arguments.plot)
    print(f"Mean return of the last 100 episodes: {returns[-1]:.1f}")
    print(f"{steps[-1] / seconds:,.0f} steps per second over {seconds:.1f} s, compiling included")
    print(f"Learning curve: {arguments.plot}")
    return returns[-1]


def prepare(env, settings):
    """Add the usual wrappers. The monitor goes first, so that it sees the true rewards."""
    env = jv.FlattenObservation(jv.Monitor(env, history=100))
    if not isinstance(env.single_action_space, Discrete):
        env = jv.ClipAction(env)
    return jv.NormalizeReward(jv.NormalizeObservation(env), settings.gamma)


def main(argv=None):
    settings = Settings()
    parser = make_parser(__doc__, settings, env="CartPole-v1")
    parser.add_argument("--gym", action="store_true", help="use Gymnasium's env of that id")
    arguments = parser.parse_args(argv)
    try:
        env = (jv.from_gym if arguments.gym else jv.make)(arguments.env, settings.num_envs)
    except jv.UnknownEnvError as error:
        parser.error(f"{error}" if arguments.gym else f"{error} (--gym takes Gymnasium's ids.)")
    env = prepare(env, settings)
    return train_and_report(env, Agent(env, settings), settings, arguments)


if __name__ == "__main__":
    main()
