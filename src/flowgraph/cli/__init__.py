"""The `flowgraph` command."""

from __future__ import annotations

import io
import sys
from importlib import import_module
from typing import Any

import click

import flowgraph
from flowgraph.viz.text import printable

# Each command and the module that has it, imported only when the command is used.
_COMMANDS = {
    "inspect": "flowgraph.cli.inspect",
    "check": "flowgraph.cli.inspect",
    "draw": "flowgraph.cli.draw",
    "run": "flowgraph.cli.run",
    "source": "flowgraph.cli.source",
    "trace": "flowgraph.cli.trace",
    "convert": "flowgraph.cli.convert",
    "compile": "flowgraph.cli.compile",
    "config": "flowgraph.capi.config",
}
_INTERRUPTED = 130


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return getattr(import_module(_COMMANDS[cmd_name]), cmd_name) if cmd_name in _COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # The reader has all it wants, and click ends quietly.
        except (flowgraph.Error, OSError) as error:
            raise click.ClickException("\n".join(map(printable, str(error).split("\n")))) from None
        except MemoryError:
            raise click.ClickException("There is not enough memory.") from None
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            ctx.exit(_INTERRUPTED)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(flowgraph.__version__, prog_name="flowgraph")
def main() -> None:
    """Look into, run and convert dataflow graphs with loops.

    A MODEL is a .flow or .onnx file, or a frozen TensorFlow graph (.pb or .pbtxt).
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Names and strings may hold characters that the terminal's encoding lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
