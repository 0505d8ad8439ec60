import random

import pytest

from claimsift import Answer, InputError, Verifier
from claimsift.icl.templates import list_bundled_templates

LABELS = {"SUPPORTS": "True", "REFUTES": "False", "NOT_ENOUGH_INFO": "Unknown"}


class HintScorer:
    """Each claim ends with its correct label word, which this scorer recognizes only verbatim."""

    def score(self, questions):
        for question in questions:
            answer = question.text.rpartition("Hint: ")[2].partition(".")[0]
            noise = random.Random(question.key)
            yield Answer(tuple((3.0 if word == answer else 0) + noise.gauss() for word in question.words))


@pytest.fixture
def create_verifier(tiny_model, tmp_path):
    def create_from_labels(labels):
        train = [
            {"claim": f"Number {index}, Hint: {word}.", "evidence": "Some text.", "label": label}
            for index, (word, label) in enumerate(zip([*LABELS.values()] * 50, labels, strict=True))
        ]
        source = list_bundled_templates()["stance"].read_text().replace('"True"', '"Pear"').replace('"False"', '"Plum"')
        (tmp_path / "poor.jinja").write_text(source.replace('"Unknown"', '"Fig"'))
        settings = {"model": tiny_model, "template": tmp_path / "poor.jinja", "folds": 3}
        return Verifier(train=train, scorer=HintScorer(), workdir=tmp_path / "work", **settings)

    return create_from_labels


def test_tune_replaces_a_poor_template_and_writes_a_usable_config(create_verifier, tmp_path):
    verifier = create_verifier([*LABELS] * 50)
    result = verifier.tune(tmp_path / "best.toml")
    assert result.gains
    assert "calibration_claims" not in (tmp_path / "best.toml").read_text()
    assert max(size for trial in result.trials for size in trial.losses) + result.held_out.claim_count <= 150
    best = Verifier(train=verifier.train, config=tmp_path / "best.toml", scorer=HintScorer(), workdir=tmp_path)
    assert best.cross_validate().scores["accuracy"] > 0.85


def test_tune_reports_no_gain_on_shuffled_labels(create_verifier, tmp_path):
    result = create_verifier(random.Random(0).sample([*LABELS] * 50, 150)).tune(tmp_path / "best.toml")
    assert not result.gains
    assert "No gain" in str(result)


def test_tune_rejects_too_few_minutes_or_claims(create_verifier, verifier, tmp_path):
    with pytest.raises(InputError, match="too short"):
        create_verifier([*LABELS] * 50).tune(tmp_path / "best.toml", minutes=1e-9)
    with pytest.raises(InputError, match="at least 36"):
        verifier.using(train_limit=20).tune(tmp_path / "best.toml")
