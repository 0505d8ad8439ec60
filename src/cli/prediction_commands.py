"""Commands that run the pipeline on claims. Their docstrings are help texts."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from ..commands.stored_runs import has_missing_inputs
from ..config import DropOn
from ..data.fetch import COURSE_FILES
from ..errors import InputError
from ..progress import logger, use_quiet_mode
from ..report.blocks import Section
from ..report.views.run import build_verdict_list
from ..store.runs import RunStore
from ..web import DEFAULT_PORT, serve
from .options import (
    AlsoFitOption,
    ClaimsOption,
    DryRunOption,
    EvidenceOption,
    JsonOption,
    LayoutOption,
    LeaveOutOption,
    SharedOptions,
    TrainOption,
)
from .output import print_result

PredictionsPathOption = Annotated[
    Path | None, Option("--out", help="The predictions file: .json, .jsonl, .csv, .tsv or .xlsx.")
]
SourceRunOption = Annotated[
    str | None, Option("--run", help="Use the corpus and settings of this run. Defaults to the latest run.")
]
RunNameOption = Annotated[str | None, Option(help="The run name. An existing run of that name is renamed NAME.1.")]


def run_demo(options: SharedOptions, name: RunNameOption = None, as_json: JsonOption = False) -> None:
    """Run the whole pipeline on the bundled sample."""
    result = options.create_verifier().run_demo(name)
    verdict_sections = [Section(verdict.id, verdict.build_summary()) for verdict in result.verdicts]
    print_result(result, as_json, [*verdict_sections, *result.build_blocks()])


def classify_claims(
    options: SharedOptions,
    claims: ClaimsOption,
    evidence: EvidenceOption = None,
    train: TrainOption = None,
    also_fit: AlsoFitOption = None,
    output_path: PredictionsPathOption = None,
    layout: LayoutOption = None,
    name: RunNameOption = None,
    dry_run: DryRunOption = False,
    as_json: JsonOption = False,
) -> None:
    """Classify a file of claims. Cached work is reused, so an interrupted run resumes."""
    verifier = options.create_verifier(evidence, train, also_fit)
    if dry_run:
        print_result(verifier.plan(claims), as_json)
        return
    result = verifier.run(claims, output_path, name=name, layout=layout)
    is_course_test_set = claims.name == COURSE_FILES["test"].name  # the course's rules forbid inspecting these claims
    verdict_blocks = [] if is_course_test_set or result.scores else build_verdict_list(result.verdicts)
    print_result(result, as_json, [*verdict_blocks, *result.build_blocks()])


def retrieve_evidence(
    options: SharedOptions,
    claims: ClaimsOption,
    evidence: EvidenceOption = None,
    train: TrainOption = None,
    also_fit: AlsoFitOption = None,
    output_path: PredictionsPathOption = None,
    layout: LayoutOption = None,
    name: RunNameOption = None,
    dry_run: DryRunOption = False,
    as_json: JsonOption = False,
) -> None:
    """Retrieve evidence without classifying, and store it as a run. --reranker none uses only BM25."""
    verifier = options.create_verifier(evidence, train, also_fit)
    if dry_run:
        print_result(verifier.plan(claims, llm=False), as_json)
        return
    print_result(verifier.retrieve(claims, output_path, name=name, layout=layout), as_json)


def check_claim(
    options: SharedOptions,
    claim: Annotated[str, Argument(help="The claim text, in quotes.")],
    evidence: EvidenceOption = None,
    train: TrainOption = None,
    also_fit: AlsoFitOption = None,
    passage_texts: Annotated[
        list[str] | None, Option("--passage", help="An evidence passage. Can be repeated.")
    ] = None,
    run_name: SourceRunOption = None,
    explain: Annotated[
        bool, Option("--explain", help="Also show candidates, demonstrations, prompts and logits.")
    ] = False,
    leave_out: LeaveOutOption = False,
    what_if_template: Annotated[str | None, Option(help="Rescore the claim with this template.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Check one claim against a corpus, the --passage texts, or the corpus of the latest run."""
    input_paths = _drop_unset_paths(evidence=evidence, train=train, also_fit=also_fit)
    run_store = RunStore(options.workdir.expanduser())
    if not run_name and input_paths and has_missing_inputs(run_store, input_paths):
        run_name = run_store.read_latest().run
        with use_quiet_mode(options.quiet):
            logger.warning("The input files of run %r have moved. Using its settings with the new paths.", run_name)
    if not run_name and (input_paths or passage_texts or "labels" in options.settings):
        verifier = options.create_verifier(evidence, train, also_fit)
    else:
        verifier = options.create_verifier_from_run(run_name, **input_paths)
    verdict = verifier.check(claim, passage_texts or (), leave_out=leave_out, template=what_if_template)
    print_result(verdict, as_json, None if explain else verdict.build_summary())


def compare_arms(
    options: SharedOptions,
    arms: Annotated[
        list[str],
        Argument(help="Each is defaults, a template, a .toml file, a run, a predictions file or a setting (seed=1)."),
    ],
    claims: Annotated[Path | None, Option(help="Labelled claims. Defaults to cross-validation on --train.")] = None,
    evidence: EvidenceOption = None,
    train: TrainOption = None,
    quick: Annotated[
        bool, Option("--quick", help="Use a fixed sample of 300 claims. A larger --limit extends the sample.")
    ] = False,
    verdicts: Annotated[
        bool, Option("--verdicts", help="Run the LLM even if the arms differ only in retrieval.")
    ] = False,
    output_path: Annotated[Path | None, Option("--out", help="Export the table: .csv, .md or .tex.")] = None,
    name: Annotated[str | None, Option(help="Store the arms as runs NAME-1, NAME-2 and so on.")] = None,
    fail_if_worse: Annotated[
        bool,
        Option("--fail-if-worse", help="Exit with status 1 if an arm is worse than the first or fails a pinned claim."),
    ] = False,
    dry_run: DryRunOption = False,
    as_json: JsonOption = False,
) -> None:
    """Run an A/B test of every arm against the first."""
    verifier = options.create_verifier(evidence, train)
    if dry_run:
        print_result(verifier.plan(claims, *arms, quick=quick, verdicts=verdicts), as_json)
        return
    comparison = verifier.compare(*arms, claims=claims, quick=quick, verdicts=verdicts, out=output_path, name=name)
    print_result(comparison, as_json)
    if fail_if_worse and comparison.failures:
        logger.error("Failed: %s", "; ".join(comparison.failures))
        raise Exit(1)


def tune_settings(
    options: SharedOptions,
    output_path: Annotated[Path, Option("--out", help="The .toml file for the best settings.")] = Path("best.toml"),
    evidence: EvidenceOption = None,
    train: TrainOption = None,
    also_fit: AlsoFitOption = None,
    minutes: Annotated[float, Option(help="The time budget of the search, excluding reranker training.")] = 30,
    models: Annotated[
        list[str] | None, Option("--try-model", help="An additional LLM to evaluate. Can be repeated.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Search for better settings on --train, and report the improvement on held-out claims."""
    verifier = options.create_verifier(evidence, train, also_fit)
    print_result(verifier.tune(output_path, minutes=minutes, models=models or ()), as_json)


def serve_workbench(
    options: SharedOptions,
    evidence: EvidenceOption = None,
    train: TrainOption = None,
    claims: Annotated[Path | None, Option(help="The claims to list on the page. Defaults to --train.")] = None,
    run_name: SourceRunOption = None,
    port: Annotated[int, Option(help="The TCP port on 127.0.0.1. 0 selects a free port.")] = DEFAULT_PORT,
) -> None:
    """Serve the workbench, a web page for testing claims, evidence and templates with the models loaded."""
    input_paths = _drop_unset_paths(evidence=evidence, train=train)
    if run_name or (not input_paths and RunStore(options.workdir.expanduser()).has_latest()):
        verifier = options.create_verifier_from_run(run_name, **input_paths)
    else:
        verifier = options.create_verifier(evidence, train)
    workbench = serve(verifier, claims, port=port)
    print(f"The workbench is at {workbench.url} (Ctrl+C stops it).", flush=True)
    workbench.wait()


def filter_table(
    options: SharedOptions,
    rows: Annotated[Path, Argument(help="A table with the columns pid, doc, feedback and, optionally, label.")],
    output_path: Annotated[
        Path | None, Option("--out", help="The output table, with the probability and decision of each row added.")
    ] = None,
    threshold: Annotated[float, Option(help="Drop rows whose probability is at least this value.")] = 0.5,
    drop_on: Annotated[
        DropOn, Option(help="The criterion for dropping a row. Opinions count as unsupported.")
    ] = "contradicted",
    train: Annotated[Path | None, Option(help="Labelled rows with the same columns, for calibration.")] = None,
    document_column: Annotated[str | None, Option(help="The column of documents.", show_default="doc")] = None,
    statement_column: Annotated[str | None, Option(help="The column of statements.", show_default="feedback")] = None,
    label_map: Annotated[
        str | None, Option(help="Map each label to 1 (contradicted) or 0, as in wrong=1,fine=0.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Check the statement in each row of a table against the document in the same row."""
    result = options.create_verifier().filter(
        rows,
        output_path,
        threshold=threshold,
        drop_on=drop_on,
        train=train,
        document_column=document_column,
        statement_column=statement_column,
        label_map=_parse_label_map(label_map) if label_map else None,
    )
    print_result(result, as_json)


def _drop_unset_paths(**paths: Path | None) -> dict[str, Path]:
    return {role: path for role, path in paths.items() if path is not None}


def _parse_label_map(text: str) -> dict[str, bool]:
    """Parse the value of --label-map into a mapping from each label to whether it means contradicted."""
    label_map = {}
    for entry in text.split(","):
        label, _, value = map(str.strip, entry.rpartition("="))
        if not label or value not in ("0", "1"):
            raise InputError(
                f"--label-map {text!r} has the invalid entry {entry!r}. "
                "Expected LABEL=1 (contradicted) or LABEL=0, as in wrong=1,fine=0."
            )
        label_map[label] = value == "1"
    return label_map
