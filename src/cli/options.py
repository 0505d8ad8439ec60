"""Options that several commands share. The options for settings are generated from the fields of `Settings`."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

from typer import Option

from ..config import RetrievalSettings, Settings
from ..verifier import DEFAULT_WORKDIR, Verifier

EvidenceOption = Annotated[
    Path | None, Option(help="The corpus: a directory of documents, one document, a JSON file or a table.")
]
TrainOption = Annotated[Path | None, Option(help="Labelled claims for the reranker, demonstrations and calibration.")]
AlsoFitOption = Annotated[
    Path | None, Option(help="Additional labelled claims for the final fit. They are never used as demonstrations.")
]
ClaimsOption = Annotated[Path, Option(help="The claims: JSON, a table, text with one claim per line, or a document.")]
WorkdirOption = Annotated[Path, Option(help="The directory for caches and stored runs.", envvar="CLAIMSIFT_WORKDIR")]
ConfigOption = Annotated[str | None, Option(help="A TOML settings file or a preset name. Flags override its values.")]
QuietOption = Annotated[bool, Option("--quiet", "-q", help="Suppress progress bars and warnings.")]
JsonOption = Annotated[bool, Option("--json", help="Print the result as JSON.")]
LeaveOutOption = Annotated[
    bool, Option("--leave-out", help="Rescore the claim with each passage and demonstration removed in turn.")
]
DryRunOption = Annotated[bool, Option("--dry-run", help="Only print the required work and its estimated duration.")]
LayoutOption = Annotated[
    Literal["course", "fever", "scifact"] | None,
    Option(help="The record layout of a .jsonl output. Defaults to the layout of the claims file."),
]


@dataclass(frozen=True)
class SharedOptions:
    """The parsed values of --workdir, --config, --quiet and the options for settings."""

    workdir: Path
    config: str | None
    quiet: bool
    settings: dict[str, Any]  # only the settings that were passed on the command line

    def create_verifier(
        self, evidence: Path | None = None, train: Path | None = None, also_fit: Path | None = None
    ) -> Verifier:
        return Verifier(
            evidence,
            train,
            also_fit=also_fit,
            workdir=self.workdir,
            config=self.config,
            quiet=self.quiet,
            **self.settings,
        )

    def create_verifier_from_run(self, run_name: str | None, **input_paths: Path) -> Verifier:
        """Create a verifier from a stored run, by default the latest. `input_paths` override the run's inputs."""
        return Verifier.from_run(
            run_name, workdir=self.workdir, config=self.config, quiet=self.quiet, **input_paths, **self.settings
        )


def add_shared_options(command: Callable[..., None]) -> Callable[..., None]:
    """Wrap `command` for Typer, replacing its first parameter, a `SharedOptions`, with the individual options."""

    @wraps(command)
    def call_command(workdir: Path, config: str | None, quiet: bool, **arguments: Any) -> None:
        settings = {}
        for name in Settings.model_fields:
            value = arguments.pop(name)
            if value is not None:
                settings[name] = value
        command(SharedOptions(workdir, config, quiet, settings), **arguments)

    _, *command_parameters = inspect.signature(command).parameters.values()
    parameters = [
        *command_parameters,
        _create_parameter("workdir", WorkdirOption, DEFAULT_WORKDIR),
        _create_parameter("config", ConfigOption, None),
        _create_parameter("quiet", QuietOption, False),
        *map(_create_setting_parameter, Settings.model_fields),
    ]
    call_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    call_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return call_command


def _create_setting_parameter(name: str) -> inspect.Parameter:
    """Return the option for the setting `name`. Its default is None, so that an omitted flag overrides nothing."""
    field = Settings.model_fields[name]
    displayed_default = False if field.default in (None, ()) else str(field.default)
    panel = "Retrieval settings" if name in RetrievalSettings.model_fields else "Settings"
    option = Option(help=field.description, show_default=displayed_default, rich_help_panel=panel)
    option_type = _get_option_type(field.annotation)
    return _create_parameter(name, Annotated[option_type | None, option], None)


def _get_option_type(annotation: Any) -> Any:
    """Return the numeric or literal type in `annotation`. Other values are passed as `str` for `Settings` to parse."""
    for candidate in (annotation, *get_args(annotation)):
        if candidate in (int, float) or get_origin(candidate) is Literal:
            return candidate
    return str


def _create_parameter(name: str, annotation: Any, default: Any) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=annotation, default=default)
