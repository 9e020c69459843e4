"""Teaches Flax's serialization a dataclass, if and when the program imports Flax."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import wrapt


def register_with_flax(cls: type, names: Sequence[str]) -> None:
    """`names` are the fields that hold arrays."""

    def register(flax: Any) -> None:
        def save(value: Any) -> dict[str, Any]:
            return {name: flax.to_state_dict(getattr(value, name)) for name in names}

        def load(like: Any, saved: dict[str, Any]) -> Any:
            if set(saved) != set(names):
                raise ValueError(f"{cls.__name__} has {list(names)}, not the saved {list(saved)}.")
            parts = {x: flax.from_state_dict(getattr(like, x), saved[x], x) for x in names}
            return dataclasses.replace(like, **parts)

        flax.register_serialization_state(cls, save, load, override=True)

    wrapt.register_post_import_hook(register, "flax.serialization")
