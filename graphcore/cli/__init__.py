"""`graphc`, the command line. A command is a function with a file of its own, in `COMMANDS`."""

from __future__ import annotations

from collections.abc import Sequence

import typer

from graphcore.cli import cache, dump, export, listings, optimize, profile, run
from graphcore.cli.streams import report, report_error
from graphcore.errors import GraphError

COMMANDS = (
    dump.dump,
    optimize.optimize,
    run.run,
    profile.profile,
    export.export,
    listings.passes,
    listings.backends,
    cache.cache,
)

app = typer.Typer(
    help="See what the graphcore compiler does to a graph.",
    add_completion=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
)
for command in COMMANDS:
    app.command()(command)


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs a command, and exits with 0, 1 for bad input, or 2 for bad usage."""
    try:
        app(arguments, prog_name="graphc")
    except GraphError as error:
        report_error(error)
        raise SystemExit(1) from None
    except MemoryError as error:
        report(f"error: there is not enough memory: {error}\n")
        raise SystemExit(1) from None
