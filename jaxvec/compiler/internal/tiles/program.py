"""One lane's jaxpr as a flat list of equations, and which of its values differ among lanes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from jax.extend import core

CALLS = ("checkpoint", "closed_call", "custom_jvp_call", "custom_vjp_call", "jit", "remat2")
_UNCHANGED = ("copy", "name", "random_clone", "reshard", "stop_gradient")
CONTROL = ("cond", "scan", "while")

# JAX's `JaxprEqn` and `Var`, whose own types do not say that their values are arrays.
Equation: TypeAlias = Any
Var: TypeAlias = Any
Flags = tuple[bool, ...]


@dataclass(frozen=True, eq=False)
class Program:
    """It has no calls. The branches and loop bodies in its equations are programs too."""

    inputs: Sequence[Var]
    constants: dict[Var, Any]
    eqns: Sequence[Equation]
    outputs: Sequence[Any]
    _varying: dict[Flags, set[Var]] = field(default_factory=dict, init=False)

    def varying(self, inputs: Iterable[bool]) -> set[Var]:
        """Return the values that differ from lane to lane, given the inputs that do."""
        if (inputs := tuple(inputs)) not in self._varying:
            found = {var for var, varies in zip(self.inputs, inputs, strict=True) if varies}
            for eqn in self.eqns:
                results = zip(
                    eqn.outvars, varying_results(eqn, among(eqn.invars, found)), strict=True
                )
                found.update(var for var, varies in results if varies)
            self._varying[inputs] = found
        return self._varying[inputs]

    def varying_outputs(self, inputs: Iterable[bool]) -> Flags:
        return among(self.outputs, self.varying(inputs))

    def walk(self) -> Iterator[Equation]:
        for eqn in self.eqns:
            yield eqn
            for inner in programs_in(eqn):
                yield from inner.walk()


def from_jaxpr(closed: Any) -> Program:
    jaxpr = getattr(closed, "jaxpr", closed)
    eqns: list[Equation] = []
    constants = dict(zip(jaxpr.constvars, getattr(closed, "consts", ()), strict=True))
    renamed: dict[Var, Any] = {}
    for eqn in jaxpr.eqns:
        args = substitute(eqn.invars, renamed)
        if eqn.primitive.name in CALLS:
            callee = from_jaxpr(eqn.params["call_jaxpr" if "call_jaxpr" in eqn.params else "jaxpr"])
            renamed.update(zip(eqn.outvars, inline(callee, args, eqns, constants), strict=True))
        elif eqn.primitive.name in _UNCHANGED:
            renamed[eqn.outvars[0]] = args[0]
        else:
            eqns.append(with_programs(eqn.replace(invars=args), from_jaxpr))
    outputs = substitute(jaxpr.outvars, renamed)
    return Program(jaxpr.invars, constants, needed_for(outputs, eqns), outputs)


def inline(callee: Program, args: Any, eqns: list[Equation], constants: dict[Any, Any]) -> Any:
    """Add a copy of `callee` to `eqns` and `constants`, and return its outputs."""
    renamed = dict(zip(callee.inputs, args, strict=True))
    constants.update(callee.constants)
    for eqn in callee.eqns:
        args, results = substitute(eqn.invars, renamed), [core.Var(x.aval) for x in eqn.outvars]
        renamed.update(zip(eqn.outvars, results, strict=True))
        eqns.append(eqn.replace(invars=args, outvars=results))
    return substitute(callee.outputs, renamed)


def needed_for(outputs: Iterable[Any], eqns: Sequence[Equation]) -> list[Equation]:
    needed, kept = set(variables(outputs)), []
    for eqn in reversed(eqns):
        if not needed.isdisjoint(eqn.outvars):
            kept.append(eqn)
            needed.update(variables(eqn.invars))
    return kept[::-1]


def substitute(atoms: Iterable[Any], renamed: dict[Var, Any]) -> list[Any]:
    return [x if isinstance(x, core.Literal) else renamed.get(x, x) for x in atoms]


def with_programs(eqn: Equation, convert: Callable[[Any], Program]) -> Equation:
    """Return a branch or a loop with each of its parts converted."""
    names = {"scan": ["jaxpr"], "while": ["cond_jaxpr", "body_jaxpr"]}.get(eqn.primitive.name, [])
    parts: dict[str, Any] = {name: convert(eqn.params[name]) for name in names}
    if eqn.primitive.name == "cond":
        parts["branches"] = tuple(map(convert, eqn.params["branches"]))
    return eqn.replace(params=eqn.params | parts) if parts else eqn


def programs_in(eqn: Equation) -> Sequence[Program]:
    if eqn.primitive.name == "cond":
        return eqn.params["branches"]
    return [value for value in eqn.params.values() if isinstance(value, Program)]


def variables(atoms: Iterable[Any]) -> list[Var]:
    return [atom for atom in atoms if not isinstance(atom, core.Literal)]


def read(atoms: Iterable[Any], values: dict[Var, Any]) -> list[Any]:
    return [value_of(x) if isinstance(x, core.Literal) else values[x] for x in atoms]


def value_of(literal: Any) -> np.ndarray:
    return np.asarray(literal.val, literal.aval.dtype)


def among(atoms: Iterable[Any], found: set[Var]) -> Flags:
    return tuple(not isinstance(atom, core.Literal) and atom in found for atom in atoms)


def scan_operands(eqn: Equation, args: Sequence[Any]) -> tuple[list[Any], ...]:
    """Split a scan's operands into constants, carries and rows, which alone gain an axis."""

    def unchanged(outer: Any, inner: Any) -> int:
        return sum(x.aval.ndim == y.aval.ndim for x, y in zip(outer, inner, strict=True))

    body = eqn.params["jaxpr"]
    whole, carries = unchanged(eqn.invars, body.inputs), unchanged(eqn.outvars, body.outputs)
    return list(args[: whole - carries]), list(args[whole - carries : whole]), list(args[whole:])


def while_operands(eqn: Equation, args: Sequence[Any]) -> tuple[list[Any], ...]:
    """Split a loop's operands into its test's constants, its body's, and carries."""
    first, second = eqn.params["cond_nconsts"], eqn.params["body_nconsts"]
    return list(args[:first]), list(args[first : first + second]), list(args[first + second :])


def varying_results(eqn: Equation, inputs: Flags) -> Flags:
    name = eqn.primitive.name
    if not any(inputs):
        return (False,) * len(eqn.outvars)
    if name == "cond" and not inputs[0]:
        branches = [branch.varying_outputs(inputs[1:]) for branch in eqn.params["branches"]]
        return tuple(map(any, zip(*branches, strict=True)))
    if name == "scan":
        return _settled(eqn.params["jaxpr"], *scan_operands(eqn, inputs))
    if name == "while":
        tested, constants, carries = while_operands(eqn, inputs)
        settled = _settled(eqn.params["body_jaxpr"], constants, carries, [])
        if not any(eqn.params["cond_jaxpr"].varying_outputs((*tested, *settled))):
            return settled
    return (True,) * len(eqn.outvars)


def _settled(body: Program, constants: list[bool], carries: list[bool], rows: list[bool]) -> Flags:
    results = body.varying_outputs((*constants, *carries, *rows))
    grown = [old or new for old, new in zip(carries, results, strict=False)]
    if grown != carries:
        return _settled(body, constants, grown, rows)
    return (*carries, *results[len(carries) :])
