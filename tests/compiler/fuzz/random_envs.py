"""Makes an ordinary user's env from a seed.

An env is two random programs over a pool of arrays. Rounding may differ between two compilations,
so a float that arithmetic has touched is never compared, rounded or used as an index.
"""

import random
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from jax import lax

import jaxvec as jv

SHAPES = [
    (),
    (),
    (),
    (1,),
    (2,),
    (3,),
    (7,),
    (33,),
    (100,),
    (4, 5),
    (3, 1, 2),
    (6, 7, 2),
    (0,),
    (2, 0),
]
EXACT_TYPES = ["int32", "int32", "bool", "uint8", "int8", "int16", "uint32", "float16", "bfloat16"]
ACTIONS = [
    Discrete(2),
    Discrete(7, start=-2),
    Box(-1, 1, (2,)),
    MultiDiscrete([3, 4]),
    MultiBinary(3),
]


def fit(x, shape):
    """Repeat or cut an array to a shape."""
    return jnp.resize(x, shape) if x.size else jnp.zeros(shape, x.dtype)


class Program:
    """`exact` holds whole numbers of any dtype, and `real` holds float32 of a modest size."""

    def __init__(self, seed, key, values):
        self.rng, self.key = random.Random(seed), key
        self.exact, self.real = [jnp.arange(5), jnp.int32(3)], [jnp.linspace(-1, 1, 4)]
        for value in values:
            self.add(value)
        self.operations = [op for op in OPERATIONS if self.rng.random() < 0.5] or OPERATIONS
        for _ in range(self.rng.choice([1, 3, 6, 12])):
            self.add(self.rng.choice(self.operations)(self))

    def add(self, value):
        value = jnp.asarray(value)
        if value.dtype == np.float32:
            self.real.append(jnp.clip(value, -4, 4))
        else:
            self.exact.append(value)

    def pick(self, pool, shape=None):
        """Recent values are the likeliest, so that operations form chains."""
        value = pool[-1 - min(int(self.rng.expovariate(0.5)), len(pool) - 1)]
        return value if shape is None else fit(value, shape)

    def floats(self, shape=None):
        return self.pick(self.real, shape)

    def ints(self, shape=None):
        return self.pick(self.exact, shape).astype(jnp.int32)

    def any(self, shape=None):
        return self.pick(self.rng.choice([self.real, self.exact]), shape)

    def like(self, x):
        return self.typed(x.shape, x.dtype)

    def typed(self, shape, dtype):
        if dtype == np.float32:
            return self.floats(shape) + (self.ints(shape) % 5) / 8 * self.rng.randrange(2)
        return (self.ints(shape) % (2 if dtype == np.bool_ else 100)).astype(dtype)

    def flag(self, shape=()):
        return self.ints(shape) % self.rng.choice([2, 3, 11]) == 0

    def shape(self):
        return self.rng.choice(SHAPES)

    def row(self):
        return self.any((self.rng.choice([2, 5, 16, 52]),))

    def index(self, size, shape=()):
        """Some indices are negative, or past the end."""
        return (
            self.ints(shape) % (size + 3) - 1
            if self.rng.random() < 0.3
            else self.ints(shape) % size
        )

    def grid(self):
        return self.any(self.rng.choice([(4, 5), (8, 8), (10, 10, 3), (3, 70), (2, 1, 9)]))

    def wild_index(self, size, shape=()):
        """Many of these are out of bounds, and some are known beforehand or of a narrow type."""
        if self.rng.random() < 0.2:
            return np.random.default_rng(self.rng.randrange(99)).integers(-1, size + 1, shape)
        index = self.ints(shape) % (2 * size + 4) - size // 2 - 2
        return index.astype(self.rng.choice(["int32"] * 3 + ["int16", "uint8", "uint32"]))

    def mode(self):
        return self.rng.choice([None, "clip", "drop"])

    def fresh_key(self):
        if self.rng.random() < 0.2:
            return jax.random.fold_in(self.key, self.ints(()) % 1000)
        self.key, key = jax.random.split(self.key)
        return key

    def choose(self, *options):
        return self.rng.choice(options)()


def arithmetic(p):
    x = p.floats()
    y = p.like(x)
    return p.choose(
        lambda: x * y / 4 - y,
        lambda: jnp.sin(x) + jnp.cos(y),
        lambda: jnp.tanh(x) * jnp.exp(-abs(y)),
        lambda: jnp.sqrt(1 + x * x) - jnp.log1p(y * y),
        lambda: jnp.arctan2(x, 1 + abs(y)),
        lambda: jax.nn.softmax(fit(x, (6,))),
        lambda: jnp.where(p.flag(x.shape), x, jnp.maximum(x, y)),
        lambda: jax.grad(lambda z: jnp.sin(z).sum())(x),
    )


def integers(p):
    a = p.ints()
    b = p.ints(a.shape)
    return p.choose(
        lambda: a * 31 + b + 1,
        lambda: a // (b % 5 + 1) - a % 7,
        lambda: (a << 3) ^ (b >> 1) | 1,
        lambda: (a > b) & (a != 2) | ~p.flag(a.shape),
        lambda: jnp.clip(abs(a), 0, 9) ** 2,
        lambda: lax.population_count(a),
        lambda: p.typed(a.shape, jnp.dtype(p.rng.choice(EXACT_TYPES))),
        lambda: lax.bitcast_convert_type(a, jnp.uint8),
        lambda: (a % 16).astype(jnp.float32) / 8,
    )


def indexing(p):
    size = len(x := p.row())
    table = np.random.default_rng(size).integers(9, size=(size, p.rng.choice([1, 3, 400])))
    return p.choose(
        lambda: x[p.index(size, p.shape())],
        lambda: jnp.asarray(table)[p.index(size)][:5],
        lambda: p.any((4, 5))[p.index(4), p.index(5)],
        lambda: lax.dynamic_slice_in_dim(x, p.index(size), 2),
        lambda: jnp.roll(x, p.index(size)),
        lambda: jnp.take(x, p.index(size, (3,)), mode="fill", fill_value=1),
        lambda: jax.nn.one_hot(p.index(size), size),
    )


def scatters(p):
    size = len(x := p.row())
    grid = p.any((4, 5))
    return p.choose(
        lambda: x.at[p.index(size)].set(p.typed((), x.dtype)),
        lambda: p.ints((size,)).at[p.index(size, (4,))].add(p.ints((4,))),
        lambda: p.floats((size,)).at[p.index(size, (3,))].max(p.floats((3,))),
        lambda: grid.at[p.index(4), p.index(5)].set(p.typed((), grid.dtype)),
        lambda: grid.at[p.index(4)].set(p.typed((5,), grid.dtype), mode="clip"),
        lambda: lax.dynamic_update_slice_in_dim(x, p.typed((2,), x.dtype), p.index(size), 0),
        lambda: jnp.bincount(p.ints((9,)) % 4, length=4),
    )


def windows(p):
    x, some = p.grid(), p.rng.choice([(), (), (3,), (2, 2)])
    rows, columns = (p.wild_index(size, some) for size in x.shape[:2])
    where = p.rng.choice([rows, (rows, columns), (slice(None), columns), (rows, slice(1, 3))])
    corner = [p.index(size) for size in x.shape]
    sizes = [p.rng.randint(1, size) for size in x.shape]
    along = p.index(x.shape[1], (len(x), 2, *x.shape[2:]))

    def written():
        how = p.rng.choice(
            ["set", "set", "max", "min"] + ["add", "multiply"] * (x.dtype == "int32")
        )
        new = p.typed(p.rng.choice([(), x[where].shape]), x.dtype)
        return getattr(x.at[where], how)(new, mode=p.mode())

    return p.choose(
        lambda: x.at[where].get(mode=p.mode(), fill_value=1),
        written,
        lambda: p.rng.choice([lax.select, jnp.where])(p.flag(), written(), x),
        lambda: lax.select(p.flag(), x, written()),
        lambda: x.at[..., 1:].set(p.typed(x[..., 1:].shape, x.dtype)),
        lambda: x.at[:].set(p.like(x))[1:, ::2],
        lambda: lax.dynamic_slice(x, corner, sizes),
        lambda: lax.dynamic_update_slice(x, p.typed(tuple(sizes), x.dtype), corner),
        lambda: jnp.take_along_axis(x, along, 1, mode="clip"),
        lambda: jnp.put_along_axis(x, along[:, :1], p.typed((), x.dtype), 1, inplace=False),
        lambda: jax.vmap(lambda row, i: jnp.roll(row, i, 0))(x, p.index(9, (len(x),))),
        lambda: jax.vmap(lambda row, i: row.at[i].set(row[0]))(x, p.index(9, (len(x),))),
        lambda: jnp.roll(x, p.index(5), p.rng.randrange(2)),
        lambda: jnp.stack([x, p.like(x), p.like(x)], p.rng.randrange(3)),
        lambda: jnp.pad(x, 1, constant_values=p.typed((), x.dtype)),
    )


def totals(p):
    whole, axis = p.ints(p.grid().shape) % 7, p.rng.randrange(2)
    ids, keys = p.ints((p.rng.choice([5, 40, 81]),)) % 9, whole.astype(jnp.float32) - 2
    special = jnp.where(whole == 1, jnp.nan, jnp.where(whole == 4, -0.0, keys))
    running = p.rng.choice([lax.cumsum, lax.cummax, lax.cummin, lax.cumprod])
    return p.choose(
        lambda: p.rng.choice([jnp.sum, jnp.max, jnp.prod, jnp.any])(
            whole, p.rng.choice([axis, None])
        ),
        lambda: jnp.where(ids[:, None] == jnp.arange(len(ids)), p.ints(ids.shape), 0).sum(axis),
        lambda: (ids[:, None] < ids).all(axis) ^ (jnp.count_nonzero(whole) > 20),
        lambda: running(whole, axis, reverse=p.rng.random() < 0.5),
        lambda: p.rng.choice([jnp.argmax, jnp.argmin])(special, axis),
        lambda: jnp.argsort(special, axis, descending=p.rng.random() < 0.5),
        lambda: jnp.lexsort([ids, p.ints(ids.shape) % 3]),
        lambda: lax.top_k(p.rng.choice([whole, keys]), 2)[1],
        lambda: jnp.einsum("bij,bjk->kbi", p.ints((2, 3, 4)) % 9, p.ints((2, 4, 2)) % 9),
        lambda: p.floats((70, 70)).mean(),
        lambda: jnp.square(p.floats()) * p.flag(),
    )


def sorts(p):
    return p.choose(
        lambda: jnp.sort(p.row()),
        lambda: jnp.argsort(p.ints((9,))),
        lambda: lax.top_k(p.floats((8,)), 3)[0],
        lambda: jnp.searchsorted(jnp.arange(0, 40, 3), p.ints()),
        lambda: jnp.nonzero(p.flag((7,)), size=3)[0],
        lambda: jnp.unique(p.ints((6,)) % 5, size=4),
    )


def reductions(p):
    return p.choose(
        lambda: p.floats((p.rng.choice([3, 40, 300]),)).mean(),
        lambda: p.ints().sum(),
        lambda: p.floats((4, 5)).max(p.rng.randrange(2)),
        lambda: p.flag(p.shape()).any(),
        lambda: jnp.argmax(p.ints((12,))),
        lambda: jnp.cumsum(p.ints((20,))),
        lambda: p.floats((3, 4)) @ p.floats((4,)) / 16,
        lambda: jnp.convolve(p.floats((9,)), jnp.ones(3) / 3, "same"),
        lambda: jnp.linalg.solve(9 * jnp.eye(2) + p.floats((2, 2)) / 2, p.floats((2,))),
    )


def layouts(p):
    return p.choose(
        lambda: jnp.stack([p.floats(()) for _ in range(p.rng.randint(2, 9))]),
        lambda: jnp.array([p.floats(()), 1.0, p.ints(()) % 3]),
        lambda: jnp.concatenate([p.floats().ravel(), p.floats().ravel()])[:60],
        lambda: jnp.pad(p.any((2, 3)), 1).T[::-1],
        lambda: jnp.tile(p.any((2,)), (3, 1)),
        lambda: jnp.triu(p.any((3, 3))),
        lambda: p.any(p.shape()),
    )


def loops(p):
    x, n, y = p.floats(), p.ints(()) % 4, p.any()
    return p.choose(
        lambda: lax.fori_loop(0, 3, lambda i, z: jnp.sin(z) + i / 4, x),
        lambda: lax.fori_loop(0, n, lambda i, z: z / 2 + 1, x),
        lambda: lax.while_loop(lambda c: c[0] < 9, lambda c: (c[0] + 2, c[1] / 2, c[2]), (n, x, y))[
            p.rng.randrange(3)
        ],
        lambda: lax.while_loop(
            lambda c: c[0].sum() < 300, lambda c: (c[0] * 2 + 1, c[1]), (p.ints((100,)) % 3, y)
        )[0],
        lambda: lax.scan(lambda c, z: (c + z, c), n, p.ints((5,)))[p.rng.randrange(2)],
        lambda: lax.map(jnp.cos, p.floats((3, 2))),
        lambda: jax.vmap(lambda m: lax.fori_loop(0, m, lambda i, z: z + i, n))(p.ints((3,)) % 4),
        lambda: lax.scan(
            lambda c, i: ((c[0].at[i].add(c[1]), c[1] + 1), c[0][c[1]]),
            (p.ints((9,)), 0),
            p.index(9, (4,)),
            reverse=True,
        )[1],
        lambda: lax.fori_loop(
            0, 3, lambda i, g: lax.cond(n > i, lambda: g.at[i, n].set(g[n, i]), lambda: g), p.grid()
        ),
    )


def branches(p):
    x, key = p.any(), p.fresh_key()
    y, z = p.like(x), p.floats()
    return p.choose(
        lambda: lax.cond(p.flag(), lambda: x, lambda: y),
        lambda: lax.cond(p.flag(), lambda: jax.random.uniform(key, z.shape), lambda: z),
        lambda: lax.switch(p.index(3), [jnp.sin, jnp.negative, jnp.zeros_like], z),
        lambda: jnp.select([p.flag(x.shape), p.flag(x.shape)], [x, y], y),
        lambda: jax.jit(jax.checkpoint(jnp.cos))(z),
        lambda: lax.cond(p.rng.random() < 0.5, lambda: x, lambda: y),
        lambda: lax.cond(p.flag(), lambda: jnp.sort(fit(x, (9,))), lambda: fit(y, (9,))[::-1]),
    )


def draws(p):
    key, shape, r = p.fresh_key(), p.shape(), jax.random
    return p.choose(
        lambda: r.uniform(key, shape, minval=-2, maxval=2),
        lambda: p.rng.choice([r.normal, r.exponential, r.gumbel, r.laplace, r.logistic])(
            key, shape
        ),
        lambda: r.truncated_normal(key, -1, 2, shape),
        lambda: r.randint(key, shape, -3, 50),
        lambda: r.randint(key, shape, 0, p.ints(()) % 9 + 1),
        lambda: r.bernoulli(key, 0.3, shape),
        lambda: r.bits(key, shape, p.rng.choice([jnp.uint8, jnp.uint16, jnp.uint32])),
        lambda: r.permutation(key, p.row()),
        lambda: r.choice(key, 9, (3,), replace=p.rng.random() < 0.5),
        lambda: r.choice(key, 4, p=jnp.array([0.125, 0.5, 0.25, 0.125])),
        lambda: r.categorical(key, jnp.zeros(6)),
        lambda: r.bits(r.split(key, 5)[p.index(5) % 5], shape),
        lambda: r.gamma(key, 2.0, (2,)),
        lambda: r.poisson(key, 3.0),
        lambda: r.dirichlet(key, jnp.ones(3)),
    )


OPERATIONS = [arithmetic, integers, indexing, scatters, sorts, reductions, layouts, loops, branches]
OPERATIONS += [draws, draws, windows, windows, totals]


class Design(NamedTuple):
    seed: int
    # The shape and dtype of each array of the state, and of the observation.
    state: tuple
    obs: tuple
    action: int
    reads_action: bool
    keeps_key: bool


class RandomEnv(jv.Env):
    design: Design = jv.static()
    scale: float = 1.0

    @property
    def observation_space(self):
        parts = [
            Box(-np.inf, np.inf, shape)
            if dtype == "float32"
            else Box(0, 1 if dtype == "bool" else 99, shape, np.dtype(dtype).type)
            for shape, dtype in self.design.obs
        ]
        return parts[0] if len(parts) == 1 else Dict(dict(zip("abc", parts, strict=False)))

    @property
    def action_space(self):
        return ACTIONS[self.design.action]

    def reset(self, key):
        return self.outputs(Program(2 * self.design.seed, key, [jnp.float32(self.scale)]))

    def step(self, key, state, action):
        arrays, kept = state
        values = [*arrays, action] if self.design.reads_action else arrays
        p = Program(2 * self.design.seed + 1, key if kept is None else kept, values)
        state, obs, info = self.outputs(p)
        return state, obs, p.floats(()), p.flag(), p.flag() & p.flag(), info

    def outputs(self, p):
        state, obs = ([p.typed(s, jnp.dtype(t)) for s, t in part] for part in self.design[1:3])
        obs = obs[0] if len(obs) == 1 else dict(zip("abc", obs, strict=False))
        kept = p.fresh_key() if self.design.keeps_key else None
        return (state, kept), obs, {"cost": p.floats(()), "mask": p.flag((3,))}


def design(rng):
    def arrays(most, exact_types, shapes):
        types = exact_types + ["float32"] * len(exact_types)
        return tuple((rng.choice(shapes), rng.choice(types)) for _ in range(rng.randint(1, most)))

    return Design(
        rng.randrange(2**30),
        arrays(5, EXACT_TYPES, SHAPES),
        arrays(3, ["bool", "uint8", "int32"], [shape for shape in SHAPES if 0 not in shape]),
        rng.randrange(len(ACTIONS)),
        reads_action=rng.random() < 0.8,
        keeps_key=rng.random() < 0.15,
    )
