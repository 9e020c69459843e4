"""Pictures of the built-in envs, drawn on the host with Pillow."""
