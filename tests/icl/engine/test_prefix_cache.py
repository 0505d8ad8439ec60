import pytest
import torch

from claimsift.icl.engine import decoder
from claimsift.icl.engine.llm import LLM
from claimsift.icl.engine.packing import pack_sequences
from claimsift.icl.engine.tokenizer import Tokenizer
from claimsift.icl.scoring import Question
from claimsift.store.cache import Cache, list_cache_files

PREFIX, OTHER_PREFIX = tuple(range(10, 510)), tuple(range(600, 1100))


@pytest.fixture
def score_prompt(tmp_path, monkeypatch):
    """A function that scores with a newly loaded model, and returns the logits and the number of computed tokens."""

    def score_with_new_llm(model, tokens, precision="fp32", workdir=tmp_path):
        token_counts = []

        def record_batches(*arguments):
            for batch in pack_sequences(*arguments):
                token_counts.append(len(batch.tokens))
                yield batch

        llm = LLM(str(model), precision, Tokenizer(model), Cache(workdir / "cache"))
        monkeypatch.setattr(decoder, "pack_sequences", record_batches)
        (result,) = llm.score([Question("text", ("a", "b"), tokens, ((20,), (21,)))])
        return torch.tensor(result.logits), sum(token_counts[1:])  # the first batch is the self-check

    return score_with_new_llm


@pytest.mark.parametrize(
    ("precision", "tolerance"), [("fp32", 1e-3), ("bf16", 0.1), pytest.param("int8", 0.1, marks=pytest.mark.int8)]
)
@pytest.mark.parametrize(("prefix_length", "suffix_length"), [(500, 3), (450, 3), (500, 390)])
def test_prefix_cache_leaves_only_suffix_to_compute(
    score_prompt, tiny_model, tmp_path, precision, tolerance, prefix_length, suffix_length
):
    score_prompt(tiny_model, (*PREFIX, 5, 6), precision)
    prompt = PREFIX[:prefix_length] + OTHER_PREFIX[:suffix_length]
    actual, token_count = score_prompt(tiny_model, prompt, precision)
    assert token_count == suffix_length
    expected, _ = score_prompt(tiny_model, prompt, precision, tmp_path / "empty")
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=0)


def test_prefix_cache_is_replaced_by_different_prefix(score_prompt, tiny_model, tmp_path):
    score_prompt(tiny_model, PREFIX)
    score_prompt(tiny_model, OTHER_PREFIX)
    _, token_count = score_prompt(tiny_model, (*OTHER_PREFIX, 5))
    assert token_count == 1
    assert [file.kind for file in list_cache_files(tmp_path)] == ["prefix"]


def test_prefix_cache_is_not_replaced_by_short_prompt(score_prompt, tiny_model):
    score_prompt(tiny_model, PREFIX)
    score_prompt(tiny_model, (1, 2, 3))
    _, token_count = score_prompt(tiny_model, (*PREFIX, 5))
    assert token_count == 1


def test_prefix_cache_key_covers_model_and_precision(score_prompt, tiny_model, make_model):
    score_prompt(tiny_model, PREFIX)
    for model, precision in ((make_model(seed=1), "fp32"), (tiny_model, "bf16")):
        _, token_count = score_prompt(model, PREFIX, precision)
        assert token_count >= len(PREFIX)


def test_prefix_cache_is_rebuilt_if_corrupt(score_prompt, tiny_model, tmp_path, capsys):
    expected, _ = score_prompt(tiny_model, PREFIX)
    (cache_file,) = list_cache_files(tmp_path)
    cache_file.path.write_bytes(cache_file.path.read_bytes()[:-1000] + bytes(1000))
    actual, _ = score_prompt(tiny_model, PREFIX)
    assert torch.equal(actual, expected)
    assert "is damaged" in capsys.readouterr().err


def test_prefix_cache_is_skipped_if_directory_is_not_writable(score_prompt, tiny_model, tmp_path):
    expected, _ = score_prompt(tiny_model, PREFIX, workdir=tmp_path / "empty")
    (tmp_path / "cache").write_text("a file at the path of the cache directory")
    actual, _ = score_prompt(tiny_model, PREFIX)
    assert torch.equal(actual, expected)
