"""What XLA's own GPU compiler makes of jaxvec's code, for an H100."""

import re

import h100
import pytest
from kit import Echo
from own_loops import craftax_game
from reference import WRAPPERS
from resets import selecting
from subjects import Shuffle, ppo_stack

import jaxvec as jv
from jaxvec.registry.catalog import BUILT_IN

pytestmark = [pytest.mark.optimized, pytest.mark.usefixtures("lenient")]

LANES = 4096


def check_no_wait(env, most):
    found = h100.operations(h100.rollout(env))
    assert 0 < found.total() <= most and not h100.WAITS & found.keys(), found
    return found


@pytest.mark.parametrize("id", sorted(BUILT_IN.keys() - {"Maze-v0"}))
def test_a_light_env_takes_few_launches(id):
    found = check_no_wait(jv.make(id, LANES), 7 if id == "Blackjack-v1" else 6)
    assert "copy" not in found


@pytest.mark.parametrize("lanes", [LANES, pytest.param(10**6, marks=pytest.mark.variant)])
def test_a_training_stack_takes_few_launches(lanes):
    env = ppo_stack(jv.make("Pendulum-v1", lanes), history=100)
    check_no_wait(env, 18 if lanes <= LANES else 24)


@pytest.mark.parametrize("name", WRAPPERS)
def test_each_wrapper_compiles_with_no_wait(name):
    check_no_wait(WRAPPERS[name].ours(jv.vectorize(Echo(), LANES)), 12)


@pytest.mark.parametrize("mode", ["next_step", "disabled"])
def test_each_mode_compiles_with_no_wait(mode):
    check_no_wait(ppo_stack(jv.make("Pendulum-v1", LANES, autoreset=mode), history=100), 22)


def test_both_normalizers_share_one_all_reduce():
    mesh = h100.mesh(2)
    env = jv.shard(ppo_stack(jv.make("Pendulum-v1", LANES)), mesh)
    found = h100.operations(h100.rollout(env, mesh))
    assert {kind: n for kind, n in found.items() if kind.startswith("all-")} == {"all-reduce": 1}


COSTLY = {
    "maze": lambda: jv.make("Maze-v0").model,
    "deck": Shuffle,
    "craftax": lambda: craftax_game("Craftax-Classic-Symbolic-v1")[0],
}


@pytest.mark.parametrize(
    "name", ["maze", "deck", pytest.param("craftax", marks=pytest.mark.variant)]
)
def test_a_costly_reset_takes_few_lanes_and_less_memory(name):
    def build():
        # No other axis has a prime length.
        return h100.rollout(jv.TimeLimit(jv.vectorize(COSTLY[name](), 4099), 200))

    grouped, select = build(), selecting(build)
    (group,) = lengths_in_reset(grouped) - lengths_in_reset(select)
    assert group <= 4099 // 8 and 4099 in lengths_in_reset(select) - lengths_in_reset(grouped)
    assert working_memory(grouped) <= working_memory(select)


def working_memory(program):
    return program.memory_analysis().temp_size_in_bytes


def lengths_in_reset(program):
    shapes = re.findall(r"= \w+\[([\d,]+)\].*op_name=\S*jaxvec_reset", program.as_text())
    return {int(length) for shape in shapes for length in shape.split(",")}
