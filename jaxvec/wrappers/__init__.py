"""State transformers that serve pure and host envs alike. `jaxvec` exports them all."""
