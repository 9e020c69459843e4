import numpy as np
import pgx
import pytest
from parity import assert_close, assert_traces, beside_own_loop

import jaxvec as jv

pytestmark = pytest.mark.usefixtures("lenient")


@pytest.mark.parametrize("id", pgx.available_envs())
def test_every_game_fits_the_engine(id):
    assert_traces(jv.from_pgx(pgx.make(id)))


@pytest.mark.parametrize("id", ["tic_tac_toe", "leduc_holdem", "minatar-breakout"])
def test_steps_are_pgxs_own(id):
    game = pgx.make(id)

    def shown(state):
        return state, (state.observation, state.legal_action_mask, state.current_player)

    def step(key, state, action):
        new = game.step(state, action, key)
        was_legal = state.legal_action_mask[action]
        return (
            *shown(new),
            new.terminated,
            (new.observation, new.rewards, new.terminated, was_legal),
        )

    ts, after, (obs, rewards, ended, were_legal) = beside_own_loop(
        jv.from_pgx(game), 30, lambda key: shown(game.init(key)), step
    )
    assert_close((ts.obs, ts.obs_info["action_mask"], ts.obs_info["player"]), after)
    assert_close((ts.final_obs, ts.reward, ts.terminated), (obs, np.squeeze(rewards), ended))
    assert ts.reward.shape[2:] == ((2,) if game.num_players == 2 else ())
    assert were_legal.all() and ended.sum() > 4 and not ts.truncated.any()


def test_a_game_passes_the_check_and_says_how_to_draw_it():
    env = jv.Monitor(jv.vectorize(jv.from_pgx(pgx.make("kuhn_poker")), 2))
    jv.check_env(env, steps=10)
    with pytest.raises(NotImplementedError, match="save_svg"):
        env.render(env.reset(0)[0])
