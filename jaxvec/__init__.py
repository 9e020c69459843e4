"""jaxvec: functional vector environments for reinforcement learning, on JAX.

Names are imported on first use, from `__init__.pyi`, so that a worker process starts without JAX.
"""

import lazy_loader

from jaxvec.registry import gym_ids

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

gym_ids.announce_built_in()
