"""The `jaxvec` command. Each subcommand imports what it needs, so that `--help` is quick."""

import ast
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from jaxvec.support.arguments import INT32_MAX


class _Commands(click.Group):
    """Shows any mistake as one line."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return _briefly(ctx, super().parse_args, ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        return _briefly(ctx, super().invoke, ctx)


def _briefly(ctx: click.Context, fn: Callable[..., Any], *args: Any) -> Any:
    try:
        return fn(*args)
    except (click.exceptions.Exit, click.exceptions.NoArgsIsHelpError, BrokenPipeError):
        raise
    except click.ClickException as error:
        message, code = error.format_message(), error.exit_code
    except Exception as error:
        if ctx.params.get("traceback"):
            raise
        message, code = _describe(error), 1
    brief = click.ClickException(" ".join(message.split()))
    brief.exit_code = code  # type: ignore[misc]
    raise brief


def _describe(error: Exception) -> str:
    text = str(error)
    # A host env's error carries a traceback, whose last line says what happened.
    before, marker, frames = text.partition("Traceback (most recent call last):")
    if marker:
        text = before + frames.strip().splitlines()[-1]
    is_worded = type(error) in (TypeError, ValueError) or type(error).__module__.startswith(
        "jaxvec"
    )
    return text if is_worded else f"{type(error).__name__}: {text}"


class _Counts(click.ParamType):
    name = "N,N,..."

    def __init__(self, least: int) -> None:
        self._count = click.IntRange(least, INT32_MAX)

    def convert(self, value: Any, param: Any, ctx: Any) -> list[int]:
        return list(dict.fromkeys(self._count.convert(n, param, ctx) for n in value.split(",")))


def _parse_fields(ctx: click.Context, _: Any, settings: tuple[str, ...]) -> dict[str, Any]:
    fields = {}
    for setting in settings:
        name, equals, text = setting.partition("=")
        if not equals:
            raise click.BadParameter(f"write NAME=VALUE, not {setting!r}.")
        try:
            fields[name] = ast.literal_eval(text.title() if text in ("true", "false") else text)
        except (SyntaxError, ValueError):
            fields[name] = text
    return fields


def _takes_env(command: Callable[..., None]) -> Callable[..., None]:
    for decorate in (
        click.option("--gym", is_flag=True, help="ENV is a Gymnasium id, run as a host env."),
        click.option(
            "--set",
            "fields",
            multiple=True,
            metavar="NAME=VALUE",
            callback=_parse_fields,
            help="Set a field, or an argument of gymnasium.make. May be repeated.",
        ),
        click.argument("name", metavar="ENV"),
    ):
        command = decorate(command)
    return command


_POSITIVE = click.IntRange(1, INT32_MAX)
_seed = click.option("--seed", default=0, type=click.IntRange(0, 2**32 - 1), help="Seeds it all.")


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "show_default": True}
)
@click.version_option(package_name="jaxvec")
@click.option("--traceback", is_flag=True, help="Show an error's whole traceback.")
def main(traceback: bool) -> None:
    """List, check, time and film envs. An ENV is an id, or module:Class for an env of your own."""


@main.command("list")
def list_envs() -> None:
    """List the built-in envs."""
    from jaxvec.cli.tables import format_table, summarize
    from jaxvec.registry.entries import make, registry

    rows = [
        (id, env.max_episode_steps or "none", *map(summarize, spaces))
        for id in sorted(registry)
        for env in [make(id)]
        for spaces in [(env.single_observation_space, env.single_action_space)]
    ]
    click.echo(format_table(["id", "limit", "observation", "action"], rows, "<><<"))


@main.command()
@_takes_env
@click.option("--steps", default=500, type=_POSITIVE, help="Random steps to play.")
@_seed
def check(name: str, fields: dict[str, Any], gym: bool, steps: int, seed: int) -> None:
    """Look for the usual mistakes in ENV."""
    from jaxvec.cli.loading import load
    from jaxvec.cli.progress import waiting
    from jaxvec.testing import check_env

    with waiting(f"Checking {name}"), load(name, 4, fields, gym) as env:
        check_env(env, steps=steps, seed=seed)
    click.echo(f"{name}: no fault found in {steps} random steps.")


@main.command()
@_takes_env
@click.option(
    "--num-envs",
    "-n",
    type=_Counts(1),
    help="Batch sizes.  [default: 16,256,4096; with --gym, 16]",
)
@click.option(
    "--workers",
    type=_Counts(0),
    help="With --gym: worker counts.  [default: 0, then 1, 2, 4... up to the cores]",
)
@click.option(
    "--seconds",
    default=1.0,
    type=click.FloatRange(0.001, 3600),
    help="Time to spend measuring each setting.",
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object, for scripts.")
def bench(
    name: str,
    fields: dict[str, Any],
    gym: bool,
    num_envs: list[int] | None,
    workers: list[int] | None,
    seconds: float,
    as_json: bool,
) -> None:
    """Measure ENV's steps per second and compile time."""
    if workers and not gym:
        raise click.UsageError("--workers needs --gym: a pure env has no workers.")
    from jaxvec.cli.benchmark import measure
    from jaxvec.cli.tables import format_report

    report = measure(name, fields, gym, num_envs, workers, seconds)
    click.echo(json.dumps(report, indent=2) if as_json else format_report(report))


@main.command()
@_takes_env
@click.argument("path", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--steps", default=200, type=_POSITIVE, help="Steps to film.")
@click.option("--num-envs", "-n", default=1, type=click.IntRange(1, 64), help="Lanes to show.")
@click.option("--fps", default=25.0, type=click.FloatRange(0.1, 100), help="Frames a second.")
@_seed
def record(
    name: str,
    fields: dict[str, Any],
    gym: bool,
    path: Path,
    steps: int,
    num_envs: int,
    fps: float,
    seed: int,
) -> None:
    """Film random actions in ENV. PATH is a .gif or an .mp4 file."""
    from jaxvec.cli.loading import load
    from jaxvec.cli.progress import waiting
    from jaxvec.core.sampling import mask_in
    from jaxvec.loops.record import record as film

    fields = {"render_mode": "rgb_array"} | fields if gym else fields
    with waiting(f"Filming {name}"), load(name, num_envs, fields, gym) as env:

        def play(key: Any, _: None, ts: Any) -> Any:
            return None, env.sample_action(key, mask_in(env.single_action_space, ts)), None

        film(env, play, path, seed, steps, carry=None, fps=fps)
    click.echo(f"Wrote {steps} steps to {path}.")
