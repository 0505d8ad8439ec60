"""The entry point and the command table of `claimsift`."""

import atexit
import gc
import sys
from io import TextIOWrapper
from typing import Annotated

from typer import Exit, Option, Typer

from .. import __version__
from ..errors import InputError
from ..progress import logger
from . import inspection_commands, prediction_commands
from .options import add_shared_options

GC_ALLOCATION_THRESHOLD = 200_000

app = Typer(
    help="Check claims against a corpus with a small, frozen, local LLM, and see why it decided.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command("demo")(add_shared_options(prediction_commands.run_demo))
app.command("run")(add_shared_options(prediction_commands.classify_claims))
app.command("retrieve")(add_shared_options(prediction_commands.retrieve_evidence))
app.command("check")(add_shared_options(prediction_commands.check_claim))
app.command("compare")(add_shared_options(prediction_commands.compare_arms))
app.command("tune")(add_shared_options(prediction_commands.tune_settings))
app.command("serve")(add_shared_options(prediction_commands.serve_workbench))
app.command("filter")(add_shared_options(prediction_commands.filter_table))
app.command("evaluate")(inspection_commands.evaluate_predictions)
app.command("explain")(inspection_commands.explain_verdict)
app.command("report")(inspection_commands.write_report)
app.command("runs")(inspection_commands.list_runs)
app.command("cache")(inspection_commands.inspect_or_prune_cache)
app.command("fetch")(inspection_commands.fetch_dataset)

template_app = Typer(help="List, copy and preview prompt templates.", no_args_is_help=True)
template_app.command("list")(inspection_commands.list_templates)
template_app.command("copy")(inspection_commands.copy_template)
template_app.command("preview")(add_shared_options(inspection_commands.preview_template))
app.add_typer(template_app, name="template")


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"claimsift {__version__}")
        raise Exit


@app.callback()
def _register_global_options(
    version: Annotated[
        bool, Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    pass


def main() -> None:
    """Run the command in `sys.argv`. An `InputError` is printed without a traceback and sets exit status 2."""
    _configure_garbage_collector()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, TextIOWrapper):  # on Windows, the encoding of a pipe lacks most Unicode characters
            stream.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="claimsift")
    except InputError as error:
        for line in f"Error: {error}".split("\n"):  # the logger would escape the newlines
            logger.error(line)
        sys.exit(2)


def _configure_garbage_collector() -> None:
    """Collect less often, and not at exit. With the defaults, collection takes a fifth of the time of `check`."""
    gc.set_threshold(GC_ALLOCATION_THRESHOLD)
    atexit.register(gc.freeze)
