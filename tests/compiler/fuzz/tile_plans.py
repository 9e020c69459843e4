"""Overrules the cost model, so that every rule for tiles is tried in both of its ways."""

import random

from jaxvec.compiler.internal import costs
from jaxvec.compiler.internal.tiles import plan


def plan_at_random(seed, set_attribute):
    rng = random.Random(seed)
    share_in_turn, share_opened = rng.choice([0, 0, 0.1, 0.5, 1]), rng.choice([0, 0.5, 1])

    def split(program, eqns, varying):
        return [rng.random() < share_in_turn for _ in eqns], 0

    set_attribute(plan, "_cheapest_split", split)
    set_attribute(plan, "_is_better_as_select", lambda *_: rng.random() < share_opened)
    set_attribute(costs, "favours_tiles", lambda *_: True)
