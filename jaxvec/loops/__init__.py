"""Compiled loops over a policy: `rollout`, `evaluate` and `record`."""
