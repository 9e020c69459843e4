"""Blackjack from an endless deck (Sutton and Barto, 2018, example 5.1)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Discrete, Tuple
from jax import lax

from jaxvec.core import Env, ResetResult
from jaxvec.support.pytrees import select, static

# The dealer's longest hand is six aces, a six and five more aces.
_MOST_DRAWS = 10


class Hand(NamedTuple):
    points: jax.Array  # With each ace as 1.
    has_ace: jax.Array
    cards: jax.Array

    @classmethod
    def of(cls, first: jax.Array, second: jax.Array) -> "Hand":
        return cls(first, first == 1, jnp.int32(1)).plus(second)

    def plus(self, card: jax.Array) -> "Hand":
        return Hand(self.points + card, self.has_ace | (card == 1), self.cards + 1)

    @property
    def usable_ace(self) -> jax.Array:
        return self.has_ace & (self.points <= 11)

    @property
    def total(self) -> jax.Array:
        return jnp.where(self.usable_ace, self.points + 10, self.points)

    @property
    def score(self) -> jax.Array:
        return jnp.where(self.points > 21, 0, self.total)

    @property
    def is_natural(self) -> jax.Array:
        return (self.cards == 2) & (self.total == 21)


class BlackjackState(NamedTuple):
    player: Hand
    dealer: Hand
    showing: jax.Array


class Blackjack(Env):
    """Stick (0) or hit (1). A win pays 1 and a loss costs 1.

    With `sab`, a natural beats any other 21. Without it, `natural` pays 1.5 for a win by one.
    """

    natural: bool = static(False)
    sab: bool = static(False)

    observation_space = Tuple([Discrete(32), Discrete(11), Discrete(2)])
    action_space = Discrete(2)
    render_fps = 4

    def observe(self, state: BlackjackState) -> tuple[jax.Array, ...]:
        return state.player.total, state.showing, state.player.usable_ace.astype(jnp.int32)

    def reset(self, key: jax.Array) -> ResetResult:
        first, second, showing, hidden = _deal(key, 4)
        state = BlackjackState(Hand.of(first, second), Hand.of(showing, hidden), showing)
        return state, self.observe(state), {}

    def step(self, key: jax.Array, state: BlackjackState, action: jax.Array) -> Any:
        player, dealer, showing = state
        cards, hits = _deal(key, _MOST_DRAWS), action == 1
        player = select(hits, player.plus(cards[0]), player)
        for card in cards:
            dealer = select(~hits & (dealer.total < 17), dealer.plus(card), dealer)

        result = jnp.sign(player.score - dealer.score).astype(float)
        if self.sab:
            result = jnp.where(player.is_natural & ~dealer.is_natural, 1.0, result)
        elif self.natural:
            result = jnp.where(player.is_natural & (result == 1), 1.5, result)
        bust = player.points > 21
        reward = jnp.where(hits, jnp.where(bust, -1.0, 0.0), result)
        state = BlackjackState(player, dealer, showing)
        return state, self.observe(state), reward, bust | ~hits, False, {}

    def render(self, state: BlackjackState) -> np.ndarray:
        from jaxvec.pictures import cards

        return cards.blackjack(*map(int, self.observe(state)))


def _deal(key: jax.Array, count: int) -> list[jax.Array]:
    """Draw cards: 1 is an ace, and four of the thirteen ranks count 10."""
    # Three cards from each word keep every chance right to within one part in a million.
    words = jax.random.bits(key, (-(-count // 3),), jnp.uint32)
    ranks = (
        lax.rem(lax.div(words[n // 3], np.uint32(13 ** (n % 3))), np.uint32(13))
        for n in range(count)
    )
    return [jnp.minimum(rank.astype(jnp.int32) + 1, 10) for rank in ranks]
