"""Verdicts depend on the evidence. Most of these tests need the default model, because they assert its predictions."""

import csv

import pytest

from claimsift import Answer, InputError, Verifier

NOTES = {
    "bridge.md": "# City landmarks\n\nThe Aldora Bridge crosses the river north of the town. It opened in 1931.\n",
    "trial.txt": "We gave zanomycin to 400 patients with pneumonia. In all, 27% of the patients recovered.",
    "lives.txt": "He died suddenly in December 1944. Ankle injuries are common among basketball players in Paris.",
}


@pytest.fixture(scope="module")
def notes(tmp_path_factory):
    directory = tmp_path_factory.mktemp("notes")
    for name, text in NOTES.items():
        (directory / name).write_text(text)
    return directory


@pytest.mark.parametrize(
    ("claim", "label", "quote"),
    [
        ("The Aldora Bridge opened in 1931.", "SUPPORTS", "It opened in 1931."),
        ("The Aldora Bridge was finished in 1975.", "REFUTES", "It opened in 1931."),
        ("72% of the patients recovered.", "REFUTES", "27%"),
        ("The Eiffel Tower is in Paris.", "NOT_ENOUGH_INFO", None),
        ("Harold Macmillan died in December 1986.", "NOT_ENOUGH_INFO", None),
        ("The Aldora Bridge crosses the river. It opened in 1875. The patients had pneumonia.", "REFUTES", "1931"),
        ("The Aldora Bridge opened in 1931. Mozart was born in Salzburg.", "NOT_ENOUGH_INFO", None),
    ],
)
def test_check_cites_the_deciding_passage_and_ignores_prior_knowledge(
    make_default_verifier, notes, claim, label, quote
):
    verdict = make_default_verifier(notes).check(claim)
    assert verdict.label == label
    if quote:
        assert all(quote in candidate.text and stance.label == label for candidate, stance in verdict.deciding)
        assert quote in " ".join(str(verdict).split())
    assert bool(verdict.deciding) == bool(quote)


def test_run_splits_an_article_and_leaves_opinions_undecided(make_default_verifier, notes, tmp_path):
    (tmp_path / "a.md").write_text(
        "# News\n\nThe Aldora Bridge crosses the river.\nIt opened in 1875. What a lovely view!"
    )
    make_default_verifier(notes).run(tmp_path / "a.md", tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert [row["label"] for row in rows] == ["SUPPORTS", "REFUTES", "NOT_ENOUGH_INFO"]
    assert rows[1]["deciding_text"].startswith("REFUTES: [bridge.md")
    assert (rows[2]["deciding_ids"], rows[2]["nearby_ids"]) == ("", rows[2]["evidence_ids"])


def test_check_is_unchanged_by_two_train_claims(make_default_verifier, notes):
    train = [{"claim": "Sea level is rising.", "label": "SUPPORTS"}, {"claim": "Ice grows.", "label": "REFUTES"}]
    with_rows, without = (
        make_default_verifier(notes, rows).check("The Eiffel Tower is in Paris.") for rows in (train, None)
    )
    assert with_rows.probabilities == pytest.approx(without.probabilities)


def test_run_scores_a_long_user_passage_completely(make_default_verifier):
    long_passage = "The committee met and reviewed the accounts. " * 70 + "Penguins are flightless birds."
    verdict, unrelated = (
        make_default_verifier()
        .run([{"claim": "Penguins can fly.", "evidence": text} for text in (long_passage, "Tea is hot.")])
        .verdicts
    )
    assert (verdict.label, unrelated.label) == ("REFUTES", "NOT_ENOUGH_INFO")
    assert verdict.deciding[0][1].excerpt.endswith("Penguins are flightless birds.")


@pytest.mark.parametrize(
    ("claim", "passage"),
    [
        ("The Eiffel Tower is in Paris.", "The Eiffel Tower was completed in 1889."),
        ("The Moon orbits the Earth.", "The Moon was bright last night."),
        ("Canada is in Africa.", "Canada won two medals."),
    ],
)
def test_check_does_not_treat_prior_knowledge_as_evidence(make_default_verifier, claim, passage):
    assert make_default_verifier().check(claim, passage).label == "NOT_ENOUGH_INFO"


def test_run_rejects_claims_without_any_evidence_source(tmp_path):
    with pytest.raises(InputError, match="nothing to check against"):
        Verifier(workdir=tmp_path).run(["Penguins can fly."])


def test_run_rejects_an_overlong_claim_before_scoring(verifier, scored_prompt_keys):
    with pytest.raises(InputError, match="Claim claim-2: its prompt needs"):
        verifier.using(max_prompt_tokens=120).run(["It is hot.", "1 2 3 4 " * 30])
    assert not scored_prompt_keys


def test_run_calibrates_two_models_jointly(verifier, sample_paths, small_t5_model, tmp_path):
    template_path = Verifier.copy_template("entailment", tmp_path)
    template_path.write_text(template_path.read_text().replace("google/flan-t5-large", small_t5_model))
    run = verifier.using(template=f"stance+{template_path}", calibration_claims=24, passages=1, limit=2).run(
        sample_paths["dev"]
    )
    assert run.models == (verifier.settings.model, small_t5_model)
    assert [bool(prompt.relevance_scores) for prompt in run.verdicts[0].prompts] == [False, True]
    assert (
        Verifier.from_run(workdir=verifier.workdir).check(run.verdicts[0].text).probabilities
        == run.verdicts[0].probabilities
    )


def test_check_gives_sentences_the_fold_of_their_train_claim(verifier, sample_paths, edit_json):
    edit_json(
        sample_paths["train"], lambda claims: claims["claim-1"].update(claim_text="The sea is rising. Ice is melting.")
    )
    few_shot_verifier = verifier.using(demonstrations=99, examples=0, template="classify", calibration_claims=0)
    verdict = few_shot_verifier.check("The sea is rising. Ice is melting.")
    assert [part.text for part in verdict.parts] == ["The sea is rising.", "Ice is melting."]
    assert all(part.demonstrations and "claim-1" not in part.demonstrations for part in verdict.parts)


def test_shared_examples_leave_a_rare_label_for_calibration(tiny_model, tmp_path):
    class KeywordScorer:
        def score(self, questions):
            for question in questions:
                has_keyword = "cash" in question.text.splitlines()[-2]
                yield Answer([4.0 if has_keyword == (word == "spam") else 0.0 for word in question.words])

    train = [{"text": f"Send invoice {index}.", "label": "ok"} for index in range(96)]
    train += [{"text": f"Win cash {index}!", "label": "spam"} for index in range(4)]
    assert (
        Verifier(train=train, workdir=tmp_path, model=tiny_model, scorer=KeywordScorer()).check("Free cash!").label
        == "spam"
    )
