"""PPO with the lanes spread over every device of every process. XLA averages the gradients.

On one machine, run it as it is. On several, run it once on each, with the first one's address:

    python examples/data_parallel.py --coordinator first.example:9876 --processes 2 --index 0
    python examples/data_parallel.py --coordinator first.example:9876 --processes 2 --index 1
"""

from dataclasses import replace

import jax
import ppo

import jaxvec as jv

SETTINGS = ppo.Settings()


def main(argv=None):
    parser = ppo.make_parser(__doc__, SETTINGS, env="CartPole-v1")
    parser.add_argument("--gym", action="store_true", help="use Gymnasium's env of that id")
    parser.add_argument("--lanes", type=int, default=SETTINGS.num_envs, help="in all processes")
    parser.add_argument("--coordinator", help="host:port of process 0")
    parser.add_argument("--processes", type=int, help="how many there are")
    parser.add_argument("--index", type=int, help="which one this is, from 0")
    arguments = parser.parse_args(argv)
    if address := arguments.coordinator:
        jax.distributed.initialize(
            address, arguments.processes, arguments.index, coordinator_bind_address=address
        )

    settings = replace(SETTINGS, num_envs=arguments.lanes)
    env = (jv.from_gym if arguments.gym else jv.make)(arguments.env, settings.num_envs)
    env = ppo.prepare(jv.shard(env), settings)
    return ppo.train_and_report(env, ppo.Agent(env, settings), settings, arguments)


if __name__ == "__main__":
    main()
