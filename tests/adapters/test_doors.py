"""An env at the wrong door is told the right one."""

import gymnax
import jaxmarl
import jumanji
import navix
import pgx
import pytest
import xminigrid
from brax import envs
from octax.environments import create_environment

import jaxvec as jv

pytestmark = pytest.mark.usefixtures("lenient")

MAKERS = {
    "from_gymnax": lambda: gymnax.make("CartPole-v1")[0],
    "from_pgx": lambda: pgx.make("tic_tac_toe"),
    "from_navix": lambda: navix.make("Navix-Empty-5x5-v0"),
    "from_xminigrid": lambda: xminigrid.make("MiniGrid-Empty-5x5")[0],
    "from_jaxmarl": lambda: jaxmarl.make("switch_riddle"),
    "from_jumanji": lambda: jumanji.make("Snake-v1"),
    "from_brax": lambda: envs.get_environment("fast"),
}


@pytest.mark.parametrize("right", MAKERS)
def test_every_other_door_names_it(right):
    env = MAKERS[right]()
    doors = [getattr(jv, name) for name in [*MAKERS, "from_playground"] if name != right]
    doors += [jv.from_gym, jv.from_pettingzoo, jv.check_env, jv.Monitor]
    doors += [lambda env: jv.vectorize(env, 2), lambda env: jv.from_gym(lambda: env, workers=0)]
    for door in doors:
        with pytest.raises((TypeError, jv.HostEnvError), match=f"use jv.{right}"):
            door(env)


def test_octaxs_own_class_is_shown_its_wrapper():
    with pytest.raises(TypeError, match="OctaxGymnaxWrapper"):
        jv.from_gymnax(create_environment("brix")[0])
