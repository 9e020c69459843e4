"""Shows a batch as one env, for programs that `vmap` it themselves."""
