"""Other JAX libraries' envs as an `Env`. A library is imported when its adapter is called."""
