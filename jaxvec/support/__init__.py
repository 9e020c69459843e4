"""Small tools that know nothing of envs' episodes."""
