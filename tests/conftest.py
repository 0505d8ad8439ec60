import json
import shutil
import subprocess
from pathlib import Path

import pytest

from claimsift import Verifier
from claimsift.data.bundled import SAMPLE
from claimsift.records import Run, Verdict

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="session")
def public_data():
    directory = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("the public data sets are not in ../shared/data")
    return directory


@pytest.fixture(scope="session")
def small_model():
    """A small pretrained decoder."""
    return SMALL_MODEL


@pytest.fixture(scope="session")
def small_t5_model():
    """A small model of the same family as the default encoder-decoder."""
    return "google/flan-t5-small"


@pytest.fixture(scope="session")
def make_default_verifier(tmp_path_factory):
    """A factory of verifiers with default settings, which share their loaded models."""
    base_verifier = Verifier(workdir=tmp_path_factory.mktemp("default"))

    def create_verifier(evidence=None, train=None, **settings):
        verifier = base_verifier.using(**settings)
        verifier.evidence, verifier.train = evidence, train
        return verifier

    return create_verifier


@pytest.fixture(scope="session")
def make_model(tmp_path_factory):
    """A factory that saves a tiny, randomly initialized model of any architecture, with a real tokenizer."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

    from claimsift.icl.engine import hub

    tokenizer = AutoTokenizer.from_pretrained(hub.locate_model(SMALL_MODEL, require_weights=False))

    def save_model(architecture="llama", seed=0, **options):
        torch.manual_seed(seed)
        shape = {
            "hidden_size": 32,
            "num_hidden_layers": 2,
            "num_attention_heads": 4,
            "initializer_range": 0.2,
        }
        if architecture not in ("gpt2", "bloom"):
            shape |= {"num_key_value_heads": 2, "intermediate_size": 64, "max_position_embeddings": 4096}
        config = AutoConfig.for_model(architecture, vocab_size=len(tokenizer), **shape | options)
        directory = tmp_path_factory.mktemp(architecture)
        AutoModelForCausalLM.from_config(config).save_pretrained(directory)
        tokenizer.save_pretrained(directory)
        return directory

    return save_model


@pytest.fixture(scope="session")
def tiny_model(make_model):
    """For tests that do not depend on the quality of the predictions."""
    return make_model()


@pytest.fixture
def sample_paths(tmp_path):
    """A copy of the bundled sample that a test may edit."""
    return {role: Path(shutil.copy(path, tmp_path)) for role, path in SAMPLE.items()}


@pytest.fixture
def edit_json():
    def edit_file(path, mutate):
        content = json.loads(path.read_bytes())
        mutate(content)
        path.write_text(json.dumps(content))

    return edit_file


@pytest.fixture
def fast_settings(tiny_model):
    return {
        "model": tiny_model,
        "precision": "fp32",
        "reranker": "none",
        "folds": 3,
        "examples": 3,
        "demonstrations": 2,
    }


@pytest.fixture
def verifier(sample_paths, fast_settings, tmp_path):
    return Verifier(sample_paths["evidence"], sample_paths["train"], workdir=tmp_path / "work", **fast_settings)


@pytest.fixture
def scored_prompt_keys(monkeypatch):
    """The keys of the prompts that miss the score cache, in order."""
    from claimsift.icl import score_cache

    keys, track_progress = [], score_cache.track_progress

    def record_questions(questions, *arguments):
        keys.extend(question.key for question in questions)
        return track_progress(questions, *arguments)

    monkeypatch.setattr(score_cache, "track_progress", record_questions)
    return keys


@pytest.fixture(scope="session")
def build_run():
    """A factory of runs from strings with one letter per claim, such as gold "aab" and predicted "abb"."""

    def build_from_labels(gold, predicted, *, name="run", texts=None, confidence=0.7, **fields):
        verdicts = []
        for number, (gold_label, label) in enumerate(zip(gold, predicted, strict=True)):
            probabilities = dict.fromkeys("abc", (1 - confidence) / 2) | {label: confidence}
            text = texts[number] if texts else f"Claim {number}"
            verdicts.append(
                Verdict(f"c{number}", text, label, probabilities, probabilities, "none", gold_label=gold_label)
            )
        return Run(name, tuple("abc"), tuple(verdicts), **fields)

    return build_from_labels


@pytest.fixture
def find_overfull_boxes(tmp_path):
    """A function that compiles tables in the ACL page layout, and returns LaTeX's overfull box warnings."""
    if not shutil.which("pdflatex"):
        pytest.skip("needs pdflatex")

    def compile_tables(tables):
        (tmp_path / "paper.tex").write_text(
            r"\documentclass[11pt,twocolumn]{article}\usepackage[a4paper,margin=2.5cm]{geometry}"
            r"\usepackage{times}\setlength\columnsep{0.6cm}\begin{document}\raggedright "
            + "".join(rf"\input{{{path}}}" for path in tables)
            + r"\end{document}"
        )
        command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
        process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
        assert process.returncode == 0, process.stdout
        return [line for line in process.stdout.splitlines() if line.startswith(r"Overfull \hbox")]

    return compile_tables


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    executable = shutil.which("chromium")  # None selects Playwright's build; `make test` installs either.
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=["--disable-background-networking"])
