import pytest

from claimsift.data.labels import STANCES
from claimsift.icl.stances import compute_stances, mark_deciding
from claimsift.records import ScoredPrompt, Stance

PROBABILITIES = {
    "a": (0.6, 0.1, 0.3),
    "b": (0.9, 0, 0.1),
    "c": (0, 0.8, 0.2),
    "d": (0.3, 0.1, 0.6),
    "e": (0.2, 0.1, 0.7),
    "f": (0.05, 0.05, 0.9),
}


@pytest.mark.parametrize(
    ("label", "passage_ids", "expected_ids"),
    [
        ("SUPPORTS", "abcd", "ba"),
        ("DISPUTED", "acd", "ca"),
        ("NOT_ENOUGH_INFO", "abcd", ""),
        ("SUPPORTS", "cdef", "d"),
        ("REFUTES", "adf", ""),
    ],
)
def test_mark_deciding_flags_agreeing_passages_or_else_the_closest_neutral_one(label, passage_ids, expected_ids):
    stances = []
    for passage_id in passage_ids:
        probabilities = dict(zip(STANCES, PROBABILITIES[passage_id], strict=True))
        stances.append(Stance(passage_id, max(probabilities, key=probabilities.get), probabilities))
    assert "".join(stance.passage for stance in mark_deciding(stances, label, ()) if stance.deciding) == expected_ids


def test_compute_stances_uses_the_most_decisive_excerpt_of_a_split_passage():
    prompts = [
        ScoredPrompt(
            "", 1, dict(zip(STANCES, logits, strict=True)), {}, (), ("p",), excerpt=excerpt, is_stance_prompt=True
        )
        for excerpt, logits in {"start": (0, 0, 4), "end": (0, 3, 0)}.items()
    ]
    (stance,) = compute_stances(prompts)
    assert (stance.label, stance.excerpt) == ("REFUTES", "end")
