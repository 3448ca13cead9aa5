"""Writes docs/api.md from the package's signatures and docstrings: make api."""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import resolvent as rv

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
INTRODUCTION = """\
# API reference

Every public name, after `import resolvent as rv`, with the start of its docstring. `help(name)` has
the rest, and the [subject pages](../README.md#manual) explain their use. Each op in `rv.ops` has a
twin of the same signature in `rv.reference`. `make api` writes this page.
"""
# Hooks of torch and of model files.
HIDDEN_METHODS = {"config", "extra_repr", "train"}


def call_form(name: str, function: Any) -> str:
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:  # a warning class
        return name
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    if [p.name for p in bare] == ["args", "kwargs"]:
        bare = []
    # A function given as a default would show its address.
    return name + re.sub(r"<function (\S+) at \w+>", r"\1", str(inspect.Signature(bare)))


def row(name: str, value: Any) -> str:
    # The __new__ of operators would hide their arguments.
    has_init = isinstance(value, type) and inspect.isfunction(value.__init__)
    form = call_form(name, value.__init__ if has_init else value) if callable(value) else name
    summary = " ".join((value.__doc__ or "").strip().split("\n\n")[0].split())
    if summary.startswith(name + "("):  # what a NamedTuple or a dataclass has by default
        summary = ""
    summary = re.sub(r"`[^`]*`|([*_<])", lambda m: f"\\{m[1]}" if m[1] else m[0], summary)
    return "| `{}` | {} |".format(*(cell.replace("|", "\\|") for cell in (form, summary)))


def rows(namespace: ModuleType) -> Iterator[str]:
    for name in sorted(namespace.__all__, key=str.lower):
        value = getattr(namespace, name)
        if isinstance(value, ModuleType) or not callable(value):
            continue
        yield row(name, value)
        for member in vars(value) if isinstance(value, type) else ():
            method = getattr(value, member, None)
            is_code = inspect.isroutine(method) or isinstance(method, property)
            if is_code and method.__doc__ and member[0] != "_" and member not in HIDDEN_METHODS:
                yield row(f"{name}.{member}", method)


def page() -> str:
    names = sorted({*rv.__all__, "io"} - {"reference"})
    subjects = {f"rv.{n}": m for n in names if isinstance(m := getattr(rv, n), ModuleType)}
    sections = [
        "\n".join([f"## {title}", "", "| name | |", "| --- | --- |", *rows(namespace), ""])
        for title, namespace in {"rv": rv, **subjects}.items()
    ]
    return "\n".join([INTRODUCTION, *sections])


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
