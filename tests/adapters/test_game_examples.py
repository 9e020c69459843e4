"""A score that is asserted is one that random play is far from."""

import craftax_ppo
import pytest
import self_play
import shared_policy

pytestmark = [pytest.mark.usefixtures("lenient"), pytest.mark.optimized]


def test_a_shared_policy_beats_random_play(tmp_path):
    score, chance = shared_policy.main(["--steps=400000", f"--plot={tmp_path / 'curve.png'}"])
    assert score > chance + 4


def test_self_play_beats_a_random_player():
    assert self_play.main([]) > 0.9


def test_craftax_is_learned(tmp_path):
    assert craftax_ppo.main(["--steps=80000", f"--plot={tmp_path / 'curve.png'}"]) > 2.3
