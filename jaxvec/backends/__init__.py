"""What a stack of wrappers stands on: a pure `Env` under `vmap`, or Python envs on the host."""
