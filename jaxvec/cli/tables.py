"""What the commands print."""

from collections.abc import Sequence
from typing import Any

from gymnasium import Space
from gymnasium.spaces import Box, Dict, Tuple


def format_table(header: Sequence[str], rows: Sequence[Sequence[Any]], aligns: str) -> str:
    """`aligns` has a < or a > for each column."""
    lines = [[str(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    layout = "  ".join(f"{{:{align}{width}}}" for align, width in zip(aligns, widths, strict=True))
    return "\n".join(layout.format(*line).rstrip() for line in lines)


def summarize(space: Space) -> str:
    if isinstance(space, Box):
        return f"Box{list(space.shape)}"
    if isinstance(space, Dict):
        return f"Dict({', '.join(space)})"
    return f"Tuple of {len(space)}" if isinstance(space, Tuple) else str(space)


def format_report(report: dict[str, Any]) -> str:
    rows = [
        (
            row["engine"],
            row["num_envs"],
            "-" if row["workers"] is None else row["workers"],
            row["devices"],
            f"{row['steps_per_second']:,.0f}",
            "-" if row["compile_seconds"] is None else f"{row['compile_seconds']:.2f}",
        )
        for row in report["results"]
    ]
    headings = ["engine", "num_envs", "workers", "devices", "steps/s", "compile s"]
    table = format_table(headings, rows, "<>>>>>")
    best = report["best"]
    setting = f"num_envs={best['num_envs']}"
    if best["engine"] == "jaxvec" and best["workers"] is not None:
        setting += f", workers={best['workers']}"
    if best["devices"] > 1:
        setting += f", jv.shard(env) and JAX_NUM_CPU_DEVICES={best['devices']}"
    return (
        f"{report['env']} on {report['device']}, {report['cores']} cores\n{table}\n"
        f"Best: {best['engine']} with {setting}, at {best['steps_per_second']:,.0f} steps/s."
    )
