"""A `VecEnv` behind other libraries' stateful interfaces. Start with `driver`."""
