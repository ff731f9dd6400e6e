"""Fails under rich's or Typer's handler, in the way that the argument names."""

import json
import sys

import typer
from rich.console import Console
from rich.traceback import install


def load(text: str) -> object:
    try:
        return json.loads(text)
    except ValueError as error:
        raise RuntimeError("the settings are unreadable") from error


def train(way: str) -> None:
    if way == "chain":
        load("{")
    raise RuntimeError(
        "size mismatch for head.weight: the checkpoint has shape (1000, 768), and the model in "
        "this run has shape (10, 768)"
    )


if sys.argv[1] == "typer":
    typer.run(train)
elif sys.argv[1] == "logged":
    try:
        train("logged")
    except RuntimeError:
        Console().print_exception(show_locals=True)
else:
    install()
    train(sys.argv[1])
