import json

import pytest

from claimsift import Answer, InputError, Verifier

PAPER = "We trained the model on 10,000 images. Accuracy rose from 71% to 78%. We did not test it on video."


def test_filter_drops_contradictions_and_keeps_opinions_by_default(make_default_verifier):
    statements = ["The paper reads well.", "Accuracy rose.", "Nice work. The authors tested the model on video."]
    rows = [{"doc": PAPER, "feedback": statement} for statement in statements]
    decisions = make_default_verifier().filter(rows).decisions
    assert [decision.keep for decision in decisions] == [True, True, False]
    assert decisions[2].verdict.text == "The authors tested the model on video."
    assert [decision.keep for decision in make_default_verifier().filter(rows, drop_on="unsupported").decisions] == [
        False,
        True,
        False,
    ]


def test_filter_finds_a_contradiction_without_shared_words(make_default_verifier, tmp_path):
    filler = " ".join(f"On day {day} the doctors met to discuss patients and who survived." for day in range(110))
    ending = "Funding was scarce. " * 70 + "Two people in the study died. The report ends here."
    row = {"doc": f"{filler} {ending}", "feedback": "Everyone survived.", "note": "mine"}
    make_default_verifier().filter([row], tmp_path / "out.jsonl")
    record = json.loads((tmp_path / "out.jsonl").read_text())
    assert (record["note"], record["decision"]) == ("mine", "drop")
    assert record["document_sentences"] == "Two people in the study died."


def test_filter_marks_an_unrepresentable_row_as_unread(make_default_verifier):
    result = make_default_verifier().filter([{"doc": "第1节讨论了方法。" * 400, "feedback": "作者测试了模型。"}])
    assert result.to_pandas().decision.tolist() == ["unread"]
    assert "Kept 1 unread row" in str(result)


class UniformScorer:
    def score(self, questions):
        return [Answer([0.0] * len(question.words)) for question in questions]


class UnderconfidentScorer:
    """Ranks the rows correctly, but never gives a contradiction a probability above 0.5."""

    def score(self, questions):
        for question in questions:
            yield Answer([0, -2.5 if "never" in question.text.splitlines()[-2] else -4.0, 0])


def test_filter_calibrates_on_labelled_rows(tiny_model, tmp_path):
    rows = [
        {"doc": PAPER, "feedback": f"Run {index} {'never ' if index % 2 else ''}ended.", "label": index % 2}
        for index in range(46)
    ]
    verifier = Verifier(workdir=tmp_path, model=tiny_model, scorer=UnderconfidentScorer())
    assert verifier.filter(rows[36:]).scores["accuracy"] == 0.5
    assert verifier.filter(rows[36:], train=rows[:40]).scores["accuracy"] == 1
    with pytest.raises(InputError, match="both labels"):
        verifier.filter(rows, train=rows[::2])


@pytest.mark.parametrize("threshold", [0, 0.2])
def test_filter_scores_an_unread_row_as_kept(small_t5_model, tmp_path, threshold):
    verifier = Verifier(workdir=tmp_path, model=small_t5_model, scorer=UniformScorer())
    result = verifier.filter(
        [{"doc": "第1节讨论了方法。", "feedback": "作者测试了模型。", "label": 0}],
        drop_on="unsupported",
        threshold=threshold,
    )
    assert result.decisions[0].probability > threshold
    assert result.dropped == 0
    assert result.scores["confusion_matrix"] == [[1, 0], [0, 0]]
