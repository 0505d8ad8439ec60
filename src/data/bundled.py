"""Paths of the climate sample data that is installed with the package."""

from pathlib import Path

_SAMPLE_DIRECTORY = Path(__file__).with_name("sample")

SAMPLE: dict[str, Path] = {
    "evidence": _SAMPLE_DIRECTORY / "evidence.json",
    "train": _SAMPLE_DIRECTORY / "train-claims.json",
    "dev": _SAMPLE_DIRECTORY / "dev-claims.json",
    "test": _SAMPLE_DIRECTORY / "test-claims-unlabelled.json",
}
