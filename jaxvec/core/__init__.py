"""The interfaces that everything else is written against, and the one autoreset."""

from jaxvec.core.backend import Backend
from jaxvec.core.env import Env
from jaxvec.core.state import Request, State
from jaxvec.core.timestep import Info, ResetResult, TimeStep
from jaxvec.core.vec_env import Autoreset, VecEnv, as_autoreset, check_vec_env
from jaxvec.core.wrapper import Wrapper

__all__ = [
    "Autoreset",
    "Backend",
    "Env",
    "Info",
    "Request",
    "ResetResult",
    "State",
    "TimeStep",
    "VecEnv",
    "Wrapper",
    "as_autoreset",
    "check_vec_env",
]
