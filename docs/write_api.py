"""Writes api.md from the source's signatures and docstrings."""

import argparse
import ast
import inspect
import sys
import textwrap
from pathlib import Path

import jaxvec as jv

PAGE = Path(__file__).with_name("api.md")
HEAD = "# API reference\n\n`python run.py api` writes this page from the source.\n"
SECTIONS = {
    "registry": "Making envs",
    "backends": "Making envs",
    "core": "The core",
    "support": "The core",
    "wrappers": "Wrappers",
    "loops": "Rollouts and evaluation",
    "sharding": "Scaling",
    "adapters": "Adapters",
    "exports": "Exports",
    "testing": "Checking an env",
    "envs": "Built-in envs",
    "errors": "Errors",
}


def signature(function, source):
    """Return the lines of a definition up to its body, as they are in the source."""
    lines = source.splitlines()[function.lineno - 1 : function.body[0].lineno - 1]
    text = "\n".join(line for line in lines if not line.lstrip().startswith("#"))
    return textwrap.dedent(text).rstrip().removesuffix(":")


def code(*lines):
    return "\n".join(["```py", *lines, "```"])


def prose(node):
    """Return a docstring, with its `Args:` as a list."""
    text, _, arguments = (ast.get_docstring(node) or "").partition("Args:\n")
    lines = textwrap.dedent(arguments).splitlines()
    return text + "\n".join(
        x[2:] if x[0] == " " else "- `{}`:{}".format(*x.split(":", 1)) for x in lines
    )


def describe_class(name, node, source):
    methods = [x for x in node.body if isinstance(x, ast.FunctionDef)]
    fields = [ast.unparse(x) for x in node.body if isinstance(x, ast.AnnAssign)]
    members = fields + [signature(x, source) for x in methods if x.name == "__init__"]
    yield code(signature(node, source), *(textwrap.indent(x, "    ") for x in members))
    yield prose(node)
    for method in methods:
        if prose(method) and not method.name.startswith("_"):
            yield f"#### `{name}.{method.name}`"
            if not any("property" in ast.unparse(x) for x in method.decorator_list):
                yield code(signature(method, source))
            yield prose(method)


def describe(name, value):
    source = inspect.getsource(value)
    (node,) = ast.parse(source).body
    yield f"### `{name}`"
    if isinstance(node, ast.ClassDef):
        yield from describe_class(value.__name__, node, source)
    else:
        yield from (code(signature(node, source)), prose(node))


def page():
    names = {f"jv.{name}": getattr(jv, name) for name in sorted(jv.__all__)}
    names |= {f"jv.envs.{name}": getattr(jv.envs, name) for name in sorted(jv.envs.__all__)}
    sections = {title: [] for title in SECTIONS.values()}
    for name, value in names.items():
        if not inspect.ismodule(value):
            sections[SECTIONS[value.__module__.split(".")[1]]] += describe(name, value)
    parts = [part for title, own in sections.items() for part in (f"## {title}", *own) if part]
    return (
        "\n".join(line.rstrip() for line in (HEAD + "\n" + "\n\n".join(parts)).split("\n")) + "\n"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="only say whether it is current")
    if not parser.parse_args().check:
        PAGE.write_text(page())
    elif PAGE.read_text() != page():
        sys.exit("docs/api.md is out of date. Run `python run.py api`.")


if __name__ == "__main__":
    main()
