"""Commands that inspect stored runs, the cache and templates, or download data. Their docstrings are help texts."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from ..errors import InputError
from ..report.blocks import Paragraph
from ..report.terminal import render_literal
from ..verifier import DEFAULT_WORKDIR, Verifier
from .options import (
    EvidenceOption,
    JsonOption,
    LeaveOutOption,
    QuietOption,
    SharedOptions,
    TrainOption,
    WorkdirOption,
)
from .output import print_json, print_lines, print_result

GoldColumnOption = Annotated[str | None, Option(help="The name of this column in the --groundtruth file.")]


def fetch_dataset(
    dataset: Annotated[Literal["course"], Argument(help="The dataset: course is the COMP90042 climate task.")],
    output_directory: Annotated[Path, Option("--out", help="The output directory.")] = Path("data"),
    as_json: JsonOption = False,
) -> None:
    """Download and verify the files of a dataset."""
    paths = {role: str(path) for role, path in Verifier.fetch(output_directory).items()}
    if as_json:
        print_json(paths)
    else:
        print_lines(render_literal(f"{role:9} {path}") for role, path in paths.items())


def evaluate_predictions(
    predictions: Annotated[Path, Option(help="The output file of run or retrieve.")],
    groundtruth: Annotated[Path, Option(help="The same claims with gold labels, or a qrels file.")],
    subset: Annotated[bool, Option("--subset", help="Exclude gold claims that have no prediction.")] = False,
    labels: Annotated[str | None, Option(help="The label set, comma-separated.")] = None,
    claim_column: GoldColumnOption = None,
    id_column: GoldColumnOption = None,
    label_column: GoldColumnOption = None,
    evidence_column: GoldColumnOption = None,
    as_json: JsonOption = False,
) -> None:
    """Score predictions against gold labels. A gold claim without a prediction counts as incorrect."""
    scores = Verifier.evaluate(
        predictions,
        groundtruth,
        subset=subset,
        labels=labels,
        claim_column=claim_column,
        id_column=id_column,
        label_column=label_column,
        evidence_column=evidence_column,
    )
    print_result(scores, as_json)


def explain_verdict(
    claim_id: Annotated[str | None, Argument(help="The id of a claim in the run.")] = None,
    run_name: Annotated[
        str | None, Option("--run", help="A run, or an arm of the latest comparison. Defaults to the latest.")
    ] = None,
    list_errors: Annotated[
        bool, Option("--wrong", help="List the misclassified claims instead, by descending confidence.")
    ] = False,
    full: Annotated[bool, Option("--full", help="Also show candidates, demonstrations, prompts and logits.")] = False,
    leave_out: LeaveOutOption = False,
    gold: Annotated[bool, Option("--gold", help="Rescore the claim with its gold evidence.")] = False,
    template: Annotated[str | None, Option(help="Rescore the claim with this template.")] = None,
    workdir: WorkdirOption = DEFAULT_WORKDIR,
    quiet: QuietOption = False,
    as_json: JsonOption = False,
) -> None:
    """Explain the verdict of one claim. After a comparison, explain it for every arm."""
    verifier = Verifier(workdir=workdir, quiet=quiet)
    if list_errors == (claim_id is not None):
        raise InputError("Pass exactly one of CLAIM_ID and --wrong.")
    if claim_id is None:
        print_result(verifier.mistakes(run_name), as_json)
        return
    verdict = verifier.explain(claim_id, run_name, leave_out=leave_out, gold=gold, template=template)
    hint = Paragraph("\n--full adds the candidates, demonstrations, prompts and logits.", "muted")
    print_result(verdict, as_json, None if full else [*verdict.build_overview(), hint])


def list_runs(workdir: WorkdirOption = DEFAULT_WORKDIR, as_json: JsonOption = False) -> None:
    """List the stored runs."""
    print_result(Verifier(workdir=workdir).runs(), as_json)


def inspect_or_prune_cache(
    prune: Annotated[bool, Option("--prune", help="Delete cache files unused for --days. Runs are kept.")] = False,
    days: Annotated[float, Option(help="The minimum number of days since last use. 0 deletes the whole cache.")] = 30,
    workdir: WorkdirOption = DEFAULT_WORKDIR,
    as_json: JsonOption = False,
) -> None:
    """Show the size of the cache, or prune it."""
    verifier = Verifier(workdir=workdir)
    print_result(verifier.prune(days) if prune else verifier.cache(), as_json)


def write_report(
    output_path: Annotated[Path, Option("--out", help="The .html file to write.")],
    run_names: Annotated[
        list[str] | None,
        Option("--run", help="A run name. Repeat to compare runs. Defaults to the latest run or comparison."),
    ] = None,
    plot_directory: Annotated[
        Path | None, Option("--figures", help="Also save the plots in this directory, as PDF.")
    ] = None,
    workdir: WorkdirOption = DEFAULT_WORKDIR,
    as_json: JsonOption = False,
) -> None:
    """Write a self-contained HTML report of a run or a comparison."""
    path = Verifier(workdir=workdir).report(output_path, *(run_names or ()), figures=plot_directory)
    if as_json:
        print_json({"report": str(path)})
    else:
        print_lines([render_literal(str(path))])


def list_templates(as_json: JsonOption = False) -> None:
    """List the bundled templates."""
    descriptions = Verifier.templates()
    if as_json:
        print_json(descriptions)
    else:
        print_lines(
            render_literal(f"{name:10} ", "bold") + render_literal(description)
            for name, description in descriptions.items()
        )


def copy_template(
    name: Annotated[str, Argument(help="The name of a bundled template.")],
    destination: Annotated[Path | None, Argument(help="The path of the copy.", show_default="my-NAME.jinja")] = None,
) -> None:
    """Copy a bundled template for editing."""
    path = Verifier.copy_template(name, destination)
    print_lines([render_literal(str(path))])


def preview_template(
    options: SharedOptions,
    name: Annotated[str | None, Argument(help="The name or path of a template.")] = None,
    claim: Annotated[str | None, Option(help="The claim to render the template for.")] = None,
    evidence: EvidenceOption = None,
    train: TrainOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show the variables and the rendered text of a template, without loading model weights."""
    print_result(options.create_verifier(evidence, train).preview(claim, name), as_json)
