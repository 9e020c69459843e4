"""Turns a caller's seed into one random stream a lane."""

import numbers
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxvec.support.arguments import check_count
from jaxvec.support.pytrees import Struct, is_key

Seed = jax.Array | np.ndarray | int | list[int] | None

# Strides between the keys of one lane. Threefry's output is unrelated for any two keys, so a key
# can be stepped by addition, with no hash. These are the fractions of sqrt(2), sqrt(3) and sqrt(5).
EPISODE_STRIDE = 0x6A09E667F3BCC909
STEP_STRIDE = 0xBB67AE8584CAA73B
LAYER_STRIDE = 0x3C6EF372FE94F82B

# A seed that jaxvec chooses for a host env is below this. Some envs keep it in an int32, and a
# vector env adds a lane's index to it.
HOST_SEEDS = 2**31 - 2**20

_IMPL = "threefry2x32"


class Streams(Struct):
    """A 64-bit key for each lane, as two words."""

    high: jax.Array
    low: jax.Array

    @classmethod
    def from_keys(cls, keys: jax.Array) -> "Streams":
        words = jax.random.key_data(keys)
        return cls(words[..., 0], words[..., 1])

    def keys(self) -> jax.Array:
        return jax.random.wrap_key_data(jnp.stack([self.high, self.low], -1), impl=_IMPL)

    def mixed_with(self, keys: jax.Array) -> "Streams":
        words = jax.random.key_data(keys)
        return Streams(self.high ^ words[..., 0], self.low ^ words[..., -1])

    def moved(self, stride: int, mask: ArrayLike = True) -> "Streams":
        """Add `stride`, modulo 2^64, in the masked lanes."""
        if not stride:
            return self
        high, low = map(np.uint32, divmod(stride % 2**64, 2**32))
        carry = (self.low > ~low).astype(np.uint32)
        return Streams(
            jnp.where(mask, self.high + high + carry, self.high),
            jnp.where(mask, self.low + low, self.low),
        )


class Seeds(Struct):
    """A checked seed: one key for the batch, or one key or int a lane."""

    key: jax.Array | None = None
    ints: jax.Array | np.ndarray | None = None

    def streams(self, num_envs: int) -> Streams:
        key = self.key if self.ints is None else jax.vmap(jax.random.key)(self.ints)
        assert key is not None
        keys = jax.vmap(lambda x: lane_keys(x, 1)[0])(key) if key.ndim else lane_keys(key, num_envs)
        return Streams.from_keys(keys)


def lane_keys(key: jax.Array, num_envs: int) -> jax.Array:
    """Return one Threefry key a lane, which does not depend on the number of lanes."""
    if jax.random.key_impl(key) != _IMPL:
        key = jax.random.wrap_key_data(jax.random.bits(key, (2,), np.uint32), impl=_IMPL)
    return jax.vmap(jax.random.fold_in, (None, 0))(key, jnp.arange(num_envs, dtype=np.uint32))


def parse(seed: Seed | Seeds, num_envs: int) -> Seeds | None:
    if seed is None or isinstance(seed, Seeds):
        return seed
    if not isinstance(seed, list):
        return Seeds(key=as_key(seed))
    if len(seed) != num_envs:
        raise ValueError(f"A list of seeds needs one int a lane: {num_envs}, not {len(seed)}.")
    return Seeds(ints=np.array([_check_int(entry) for entry in seed], np.uint32))


def as_key(seed: Any) -> jax.Array:
    """Return the typed key that one key (typed or raw) or one int stands for."""
    if is_key(seed):
        if seed.shape == ():
            return seed
    elif isinstance(seed, numbers.Integral):
        return jax.random.key(np.uint32(_check_int(seed)))
    elif isinstance(seed, jax.Array | np.ndarray):
        if seed.shape == () and seed.dtype.kind in "iu":
            traced = isinstance(seed, jax.core.Tracer)
            return jax.random.key(seed.astype(np.uint32)) if traced else as_key(int(seed))
        if seed.dtype == np.uint32 and seed.shape == jax.eval_shape(jax.random.PRNGKey, 0).shape:
            return jax.random.wrap_key_data(jnp.asarray(seed))
    got = f"an array, {seed.dtype}{list(seed.shape)}" if hasattr(seed, "dtype") else repr(seed)
    raise TypeError(
        f"A seed is one JAX key or one int, got {got}. An array of seeds or keys is not taken: "
        "one key gives every lane a stream of its own, and `reset` also takes a Python list "
        "with one int a lane."
    )


def _check_int(seed: Any) -> int:
    return check_count("A seed", seed, 0, 2**32 - 1)
