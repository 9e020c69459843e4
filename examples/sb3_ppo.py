"""Stable-Baselines3's PPO on jaxvec's CartPole. Only the lines that make the envs are jaxvec's."""

import torch
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy

import jaxvec as jv


def make_env(num_envs):
    return jv.to_sb3(jv.Monitor(jv.make("CartPole-v1", num_envs)))


def main(steps=80_000, seed=0):
    torch.set_num_threads(1)  # These networks are too small to gain from more.
    settings = {"n_steps": 32, "batch_size": 512, "gamma": 0.98, "gae_lambda": 0.8}
    settings["learning_rate"] = lambda share_left: 2e-3 * share_left
    model = PPO("MlpPolicy", make_env(64), seed=seed, device="cpu", **settings)
    model.learn(steps)
    mean, spread = evaluate_policy(model, model.get_env(), n_eval_episodes=64)
    print(f"Return after {steps:,} steps: {mean:.0f} +- {spread:.0f}")
    return mean


if __name__ == "__main__":
    main()
