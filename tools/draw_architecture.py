"""Draw the architecture figure: docs/images/architecture.png for the notebook, and .pdf for a written report."""

from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle

OUTPUT_STEM = Path(__file__).resolve().parents[1] / "docs/images/architecture"
BOX_WIDTH, BOX_HEIGHT = 1.56, 0.84
DATA, FIXED, TRAINED, FROZEN = "#ffffff", "#e6e6e6", "#fbdda0", "#bcdcf0"
LEGEND = {DATA: "Input or output", FIXED: "No learned weights", TRAINED: "Trained here", FROZEN: "Frozen LLM"}

# (x, y) of the centre, title, subtitle and colour
BOXES = [
    ((0, 2.6), "Claim", "and the corpus", DATA),
    ((2, 2.6), "Candidate search", "BM25, embeddings,\ntrain neighbours", TRAINED),
    ((4, 2.6), "First stage", "Transformer across\nthe top 64", TRAINED),
    ((6, 2.6), "Second stage", "Transformer across\nthe top 8", TRAINED),
    ((8, 2.6), "Evidence", "the top k, by\nexpected F-score", DATA),
    ((4, 1.3), "FLAN-T5", "similarity logits\nof the top 8", FROZEN),
    ((0, 0), "Train claims", "with labels\nand evidence", DATA),
    ((2, 0), "Demonstrations", "shared examples and\nthe nearest by BM25", FIXED),
    ((4, 0), "Prompts", "templates with claim\nand top passages", FIXED),
    ((6, 0), "SmolLM2, FLAN-T5", "label-word logits", FROZEN),
    ((8, 0), "Classifier", "logistic regression\non pooled logits", TRAINED),
    ((8, 1.3), "Label", "one of four", DATA),
]
HALF_WIDTH, HALF_HEIGHT = BOX_WIDTH / 2, BOX_HEIGHT / 2
HORIZONTAL_ARROWS = [[(x + HALF_WIDTH, y), (x + 2 - HALF_WIDTH, y)] for y in (0, 2.6) for x in (0, 2, 4, 6)]
OTHER_ARROWS = [
    [(4, 2.6 - HALF_HEIGHT), (4, 1.3 + HALF_HEIGHT)],
    [(4 + HALF_WIDTH, 1.3), (5.7, 1.3), (5.7, 2.6 - HALF_HEIGHT)],
    [(6.3, 2.6 - HALF_HEIGHT), (6.3, 0.72), (4, 0.72), (4, HALF_HEIGHT)],
    [(0, 2.6 - HALF_HEIGHT), (0, 1.3), (2, 1.3), (2, HALF_HEIGHT)],
    [(8, HALF_HEIGHT), (8, 1.3 - HALF_HEIGHT)],
]


def draw_arrow(axes: Axes, points: list[tuple[float, float]]) -> None:
    """Draw a polyline through `points`, with an arrowhead at the last."""
    axes.plot(*zip(*points[:-1], strict=True), color="black", linewidth=1)
    style = {"arrowstyle": "-|>", "color": "black", "linewidth": 1, "shrinkA": 0, "shrinkB": 0}
    axes.annotate("", points[-1], points[-2], arrowprops=style)


def draw_architecture() -> Figure:
    figure = Figure(figsize=(10, 4))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(-0.9, 8.9), ylim=(-0.9, 3.15))
    axes.set_axis_off()
    for (x, y), title, subtitle, color in BOXES:
        corner = (x - HALF_WIDTH, y - HALF_HEIGHT)
        axes.add_patch(Rectangle(corner, BOX_WIDTH, BOX_HEIGHT, facecolor=color, edgecolor="black"))
        axes.text(x, y + 0.22, title, ha="center", va="center", fontsize=10, fontweight="bold")
        axes.text(x, y - 0.13, subtitle, ha="center", va="center", fontsize=9)
    for points in (*HORIZONTAL_ARROWS, *OTHER_ARROWS):
        draw_arrow(axes, points)
    axes.text(6.36, 1.55, "passages,\nweights", fontsize=9)
    handles = [Patch(facecolor=color, edgecolor="black", label=label) for color, label in LEGEND.items()]
    axes.legend(handles=handles, loc="lower center", ncols=len(handles), frameon=False, fontsize=9)
    return figure


def main() -> None:
    figure = draw_architecture()
    figure.savefig(OUTPUT_STEM.with_suffix(".png"), dpi=100)
    with matplotlib.rc_context({"pdf.fonttype": 42}):  # Publishers require TrueType fonts.
        figure.savefig(OUTPUT_STEM.with_suffix(".pdf"), metadata={"CreationDate": None})


if __name__ == "__main__":
    main()
