"""Running ordinary Python envs. This package uses NumPy only, so a worker starts without JAX."""
