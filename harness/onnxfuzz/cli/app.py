"""The commands. Each imports what it needs when it runs, so that none waits for another's libraries."""

import typer

from onnxfuzz.cli import ops, replay, run, shrink

app = typer.Typer(
    help="Fuzz ONNX Runtime: every case must match a reference or fail cleanly.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(run.run)
app.command()(replay.replay)
app.command()(shrink.shrink)
app.command()(ops.ops)
