"""Measures jaxvec beside its peers. Run nothing else meanwhile."""

import argparse
import importlib
import platform
from importlib.metadata import version

import jax
import loky

SUITES = ["pure", "policy", "resets", "stacks", "grids", "host", "handover", "exports"]
ON_REQUEST = [
    "sizes",
    "interfaces",
    "survey",
    "as_gymnax",
    "adapters",
    "games",
    "other_games",
    "dtypes",
    "agents",
    "atari_games",
    "cluster",
    "soak",
    "accelerator",
    "launches",
]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "suites", nargs="*", help=f"any of {SUITES + ON_REQUEST}; by default {SUITES}"
    )
    suites = parser.parse_args().suites or SUITES
    if unknown := set(suites) - {*SUITES, *ON_REQUEST}:
        parser.error(f"no such suite: {', '.join(unknown)}")

    # Only what is sharded uses more than the first device.
    jax.config.update("jax_num_cpu_devices", loky.cpu_count())
    versions = [f"{name} {version(name)}" for name in ("jax", "gymnax", "gymnasium")]
    print(f"Python {platform.python_version()}, {', '.join(versions)}")
    for name in suites:
        suite = importlib.import_module(name)
        print(f"\n{suite.__doc__}")
        suite.main()


if __name__ == "__main__":
    main()
