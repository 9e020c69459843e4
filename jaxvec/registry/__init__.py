"""Pure envs by id, for `make` and for Gymnasium."""
