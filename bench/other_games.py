"""More games, as a check that the gain is general. They are timed as in `games`."""

from statistics import geometric_mean

import own_loops as own
from games import compare, each_size
from timing import verdict

GAMES = {
    "hex": (own.pgx_game, 4096),
    "backgammon": (own.pgx_game, 4096),
    "minatar-asterix": (own.pgx_game, 4096),
    "PacMan-v1": (own.jumanji_game, 4096),
    "SlidingTilePuzzle-v0": (own.jumanji_game, 4096),
    "Pong-misc": (own.gymnax_game, 4096),
    "gardner_chess": (own.pgx_game, 512),
    "minatar-space_invaders": (own.pgx_game, 4096),
    "Knapsack-v1": (own.jumanji_game, 4096),
    "animal_shogi": (own.pgx_game, 4096),
}


def main():
    ratios = [compare(id, [env], loops)[0] for id, env, loops in each_size(GAMES)]
    print(f"Geometric mean: {geometric_mean(ratios):.2f}")
    verdict("Least", min(ratios), 1)
