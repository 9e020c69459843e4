"""A small actor-critic in PyTorch, on an env that takes and gives tensors."""

import torch
from torch import nn

import jaxvec as jv

LANES, HORIZON, GAMMA = 128, 32, 0.99


def network(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 64), nn.Tanh(), nn.Linear(64, outputs))


def collect(env, obs, actor, critic):
    """Take HORIZON steps. Return the next observation, and obs, actions and returns by step."""
    steps = []
    for _ in range(HORIZON):
        action = torch.distributions.Categorical(logits=actor(obs)).sample()
        next_obs, reward, terminated, truncated, info = env.step(action)
        # The time limit is no part of the task, so what would have followed it still counts.
        for lane in (truncated & ~terminated).nonzero()[:, 0].tolist():
            reward[lane] += GAMMA * critic(info["final_obs"][lane])[0]
        steps.append((obs, action, reward, terminated | truncated))
        obs = next_obs

    seen, actions, returns, dones = map(torch.stack, zip(*steps, strict=True))
    later = critic(obs)[:, 0]
    for t in reversed(range(HORIZON)):
        later = returns[t] = returns[t] + GAMMA * later * ~dones[t]
    return obs, (seen, actions, returns)


def main(updates=100, seed=0):
    torch.manual_seed(seed)
    torch.set_num_threads(1)  # These networks are too small to gain from more.
    cartpole = jv.Monitor(jv.make("CartPole-v1", LANES), history=LANES)
    scaled = jv.TransformReward(jv.NormalizeObservation(cartpole), lambda r: r * (1 - GAMMA))
    env = jv.to_gym(scaled, arrays="torch")
    inputs, choices = env.single_observation_space.shape[0], env.single_action_space.n
    actor, critic = network(inputs, choices), network(inputs, 1)
    optimizer = torch.optim.Adam([*actor.parameters(), *critic.parameters()], 1e-2, (0.5, 0.99))
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, updates)

    obs, _ = env.reset(seed=seed)
    for update in range(1, updates + 1):
        with torch.no_grad():
            obs, (seen, actions, returns) = collect(env, obs, actor, critic)
        errors = returns - critic(seen)[..., 0]
        advantages = (errors - errors.mean()).detach() / errors.detach().std()
        policy = torch.distributions.Categorical(logits=actor(seen))
        gain = advantages * policy.log_prob(actions) + 0.01 * policy.entropy()
        optimizer.zero_grad()
        (errors.square() - gain).mean().backward()
        optimizer.step()
        schedule.step()
        if update % 25 == 0 or update == updates:
            recent = float(jv.Monitor.stats(env.state)["returns"].mean())
            print(f"Update {update}: the last {LANES} episodes returned {recent:.0f} on average")
    return recent


if __name__ == "__main__":
    main()
