"""Decides once, at import, whether jaxvec may use JAX's insides."""

import os
import warnings

import jax

# To admit a new JAX, widen this range, and run the tests and `python run.py fuzz 2000` on it.
OLDEST, FIRST_UNTESTED = (0, 10, 2), (0, 13)


def _decide() -> bool:
    setting = os.environ.get("JAXVEC_TUNING", "").strip() or "1"
    if setting not in ("0", "1"):
        raise ValueError(f"JAXVEC_TUNING must be 0 or 1, got {setting!r}.")
    is_tested = OLDEST <= jax.__version_info__ < FIRST_UNTESTED
    if setting == "1" and not is_tested:
        warnings.warn(
            f"jaxvec has not been tested with JAX {jax.__version__}, so it uses only JAX's public "
            "API. The results are the same, but come more slowly on a CPU. Upgrade jaxvec, install "
            f"'jax<{FIRST_UNTESTED[0]}.{FIRST_UNTESTED[1]}', or set JAXVEC_TUNING=0.",
            stacklevel=1,
        )
    return setting == "1" and is_tested


IS_TUNED = _decide()
