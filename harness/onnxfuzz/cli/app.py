"""Assemble the command line from the modules of `commands`."""

import importlib
import pkgutil

import typer

from onnxfuzz.cli import commands


def build_app(arguments: list[str]) -> typer.Typer:
    """Only the command that `arguments` name is imported, so that none waits for another's libraries."""
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.callback()(_overview)
    names = [module.name for module in pkgutil.iter_modules(commands.__path__)]
    for name in [each for each in arguments[:1] if each in names] or names:
        command = importlib.import_module(f"{commands.__name__}.{name}").command
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)
    return app


def _overview() -> None:
    """Fuzz ONNX Runtime: every case must match a reference or fail cleanly."""
