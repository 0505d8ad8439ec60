"""Measure the cost of quantization: each precision against the first, cross-validated on train claims."""

import argparse
from collections.abc import Iterator

import numpy as np

from . import common
from .candidates import format_difference


def iter_rows(arguments: argparse.Namespace) -> Iterator[tuple[object, ...]]:
    reference = None
    for precision in arguments.precisions:
        verifier = common.build_course_verifier(arguments, precision=precision, calibration_claims=arguments.claims)
        run = verifier.cross_validate()
        labels = np.array([verdict.label for verdict in run.verdicts])
        losses = -np.log([verdict.probabilities[verdict.gold_label] for verdict in run.verdicts])
        reference_labels, reference_losses = reference = reference or (labels, losses)
        agreement = f"{sum(labels == reference_labels)} of {len(labels)}"
        yield precision, run.scores["accuracy"], losses.mean(), format_difference(losses, reference_losses), agreement


if __name__ == "__main__":
    parser = common.build_parser(__doc__)
    parser.add_argument("precisions", nargs="+", metavar="PRECISION")
    parser.add_argument("--claims", type=int, default=300)
    headers = ["precision", "A", "log-loss", "difference from the first", "equal labels"]
    common.print_table(headers, iter_rows(parser.parse_args()))
