"""One PPO policy for all agents of simple spread: JaxMARL's, or (with --pettingzoo) MPE2's."""

import ppo

import jaxvec as jv

GAMES = 32
SETTINGS = ppo.Settings(
    total_steps=1_500_000, rollout_steps=64, epochs=4, gamma=0.9, entropy_weight=0.01
)


def make_games(pettingzoo):
    if pettingzoo:
        from mpe2 import simple_spread_v4

        # No critic here reads the world state, which takes time to work out.
        return jv.from_pettingzoo(simple_spread_v4.parallel_env, GAMES, extras=False)
    import jaxmarl

    return jv.vectorize(jv.from_jaxmarl(jaxmarl.make("MPE_simple_spread_v3")), GAMES)


def main(argv=None):
    """Return an agent's mean return after training, and that of random play."""
    parser = ppo.make_parser(__doc__, SETTINGS)
    parser.add_argument("--pettingzoo", action="store_true", help="use MPE2's env, on the pool")
    arguments = parser.parse_args(argv)
    arguments.env = "simple spread"
    # Each agent gets a lane, so from here on this is PPO for one agent.
    lanes = jv.AgentsAsLanes(make_games(arguments.pettingzoo))
    chance = jv.evaluate(lanes, lambda key, _: lanes.sample_action(key), 0, 10 * lanes.num_envs)
    print(f"Mean return of random play: {chance.returns.mean():.1f}")
    env = ppo.prepare(lanes, SETTINGS)
    score = ppo.train_and_report(env, ppo.Agent(env, SETTINGS), SETTINGS, arguments)
    return score, float(chance.returns.mean())


if __name__ == "__main__":
    main()
