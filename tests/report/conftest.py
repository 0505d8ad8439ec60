import random
from dataclasses import replace

import pytest

from claimsift.commands.compare import ComparisonResult
from claimsift.commands.stored_runs import RunResult, VerdictResult
from claimsift.evaluation.comparison import compare_runs
from claimsift.records import (
    Ablation,
    Candidate,
    Demonstration,
    GoldPassage,
    Passage,
    RetrievalReport,
    ScoredPrompt,
    TrainingCurve,
)

LABELS = ("RIPE", "UNRIPE", "UNCLEAR")
WORDS = dict(zip(LABELS, (" Yes", " No", " Not sure"), strict=True))
SHARED_PREFIX = "Is the fruit ripe?\n" + "Fruit: a soft, yellow banana.\nAnswer: Yes\n\n" * 8


def build_verdict(index, label="UNRIPE", gold_label="RIPE", confidence=0.6):
    text = f"Pear number {index} is ready to eat."
    passages = [Passage(f"pears:{n}", f"Fact {n} about pears.", "pears", "On Pears", n) for n in range(4)]
    probabilities = dict.fromkeys(LABELS, (1 - confidence) / 2) | {label: confidence}
    prompts = tuple(
        ScoredPrompt(
            f"{SHARED_PREFIX}Passage: {passage.text}\nFruit: {text}\nAnswer:",
            tokens=812,
            logits=dict(zip(LABELS, (20.25, 21.5, 18.0), strict=True)),
            words=WORDS,
            top_tokens=((" No", 0.7), (" Yes", 0.2), (" Not", 0.02), ("\n", 0.01)),
            passages=(passage.id,),
            weight=0.5,
        )
        for passage in passages[:2]
    )
    return VerdictResult(
        f"claim-{index}",
        text,
        label,
        probabilities,
        raw_probabilities=dict(zip(LABELS, (0.22, 0.76, 0.02), strict=True)),
        calibration="train",
        evidences=("pears:0", "pears:1"),
        prompts=prompts,
        candidates=tuple(Candidate(passages[n], n + 1, 37 + n, 9.0, 0.9 / (n + 1), n < 2) for n in range(3)),
        demonstration_details=(Demonstration("train-7", "The plum is soft.", "RIPE", 0.83),),
        gold_label=gold_label,
        gold=(GoldPassage(passages[2], "ranked too low", 3, 39), GoldPassage(passages[3], "not retrieved")),
    )


def build_run(name="orchard", claim_count=30, seed=0):
    """Gold labels cycle through `LABELS`. Every fifth verdict, from index `seed`, predicts the next label."""
    generator = random.Random(seed)
    verdicts = tuple(
        build_verdict(n, LABELS[(n + 1 if n % 5 == seed else n) % 3], LABELS[n % 3], generator.uniform(0.4, 1))
        for n in range(claim_count)
    )
    curves = (TrainingCurve("fold 1", (0.9, 0.6), (0.95, 0.7)), TrainingCurve("final", (0.9, 0.5), ()))
    return RunResult(
        name,
        LABELS,
        verdicts,
        settings={"template": "fruit", "model": "tiny-model"},
        created="2025-05-04T10:30:00+00:00",
        tokens=12345,
        seconds=6.5,
        report=RetrievalReport("transformer", "It beat BM25.", 400, 0.15, 0.2, {1: 0.1, 10: 0.4}, 0.6, curves),
        train_label_counts={"RIPE": 50, "UNRIPE": 30, "UNCLEAR": 20},
    )


@pytest.fixture
def verdict():
    return build_verdict(1)


@pytest.fixture(scope="session")
def run():
    return build_run()


@pytest.fixture(scope="session")
def comparison(run):
    return ComparisonResult.from_record(compare_runs([run, build_run("market", seed=1)]))


@pytest.fixture(scope="session")
def unlabelled_run():
    """A text classification run without gold labels, corpus or training claims."""
    probabilities = {"spam": 0.8, "ham": 0.2}
    return RunResult(
        "bare", ("spam", "ham"), (VerdictResult("1", "Buy now", "spam", probabilities, probabilities, "none"),)
    )


@pytest.fixture(scope="session")
def markup_run():
    """A run whose user- and model-supplied strings all contain HTML, rich, math and terminal markup."""
    text = "<script>window.ran=1</script><img src=x onerror=window.ran=1>[/b]:smile:$^$\x1b[2J\x9b\u202e"
    passage, probabilities = Passage(text, text, text, text, 0), {text: 0.7, "other": 0.3}
    prompt = ScoredPrompt(text, 9, {text: 1.0}, {text: text}, ((text, 0.5),), (text,), dropped_items=(text,))
    incorrect = VerdictResult(
        text,
        text,
        text,
        probabilities,
        probabilities,
        "train",
        evidences=(text,),
        prompts=(prompt,),
        candidates=(Candidate(passage, 1, is_cited=True),),
        demonstration_details=(Demonstration(text, text, text),),
        gold_label="other",
        gold=(GoldPassage(passage, "cited"),),
        what_ifs=(Ablation(text, text, probabilities, True),),
    )
    verdicts = (incorrect, replace(incorrect, id="2", gold_label=text))
    retrieval = RetrievalReport("bm25", text, 1)
    return RunResult(text, tuple(probabilities), verdicts, {"template": text, "model": text}, report=retrieval)


@pytest.fixture(scope="session")
def markup_comparison(markup_run):
    flipped = tuple(replace(verdict, label="other") for verdict in markup_run.verdicts)
    return ComparisonResult.from_record(compare_runs([markup_run, replace(markup_run, verdicts=flipped)]))
