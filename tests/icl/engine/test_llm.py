import json
import shutil
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

from claimsift import InputError
from claimsift.icl.engine import hub
from claimsift.icl.engine.llm import LLM
from claimsift.icl.engine.tokenizer import Tokenizer
from claimsift.icl.score_cache import CachedScorer
from claimsift.icl.scoring import Question
from claimsift.store.cache import Cache

REQUEST = Question("text", ("a", "b", "c"), (11, 12, 13), ((20,), (21, 22), (21, 23, 24)))


def create_llm(directory, cache_directory, precision):
    return LLM(str(directory), precision, Tokenizer(directory), Cache(cache_directory))


def score_request(directory, cache_directory, request=REQUEST, precision="fp32"):
    llm = create_llm(directory, cache_directory, precision)
    return CachedScorer(llm, "test", cache_directory, llm.download_model).score([request])[0]


def test_score_sums_log_probabilities_of_multi_token_words(tiny_model, tmp_path):
    model = AutoModelForCausalLM.from_pretrained(tiny_model).requires_grad_(False)

    def compute_log_probability(word):
        logits = model(torch.tensor([REQUEST.tokens + word])).logits[0, len(REQUEST.tokens) - 1 : -1]
        return logits.log_softmax(1)[range(len(word)), word].sum()

    result, first_logits = score_request(tiny_model, tmp_path), model(torch.tensor([REQUEST.tokens])).logits[0, -1]
    expected = torch.stack([compute_log_probability(word) for word in REQUEST.word_tokens]) + first_logits.logsumexp(0)
    assert result.logits == pytest.approx(expected.tolist(), abs=1e-3)
    top_token, top_probability = result.top_tokens[0]
    assert top_token == Tokenizer(tiny_model).decode(int(first_logits.argmax()))
    assert top_probability == pytest.approx(float(first_logits.softmax(0).max()), abs=1e-4)


def test_score_yields_results_in_request_order(tiny_model, tmp_path):
    llm = create_llm(tiny_model, tmp_path, "fp32")
    requests = [
        replace(REQUEST, tokens=(99, 98)),
        REQUEST,
        replace(REQUEST, words=("d",), word_tokens=((30,),)),
        REQUEST,
    ]
    for request, result in zip(requests, list(llm.score(requests)), strict=True):
        (expected,) = llm.score([request])
        assert result.logits == pytest.approx(expected.logits, abs=1e-3)


def test_score_cache_key_covers_weights_precision_and_request(make_model, tmp_path, scored_prompt_keys):
    directory = make_model()
    first = score_request(directory, tmp_path)
    scored_prompt_keys.clear()
    assert score_request(directory, tmp_path) == first
    assert not scored_prompt_keys
    assert score_request(directory, tmp_path, precision="bf16").logits != first.logits
    other_request = replace(REQUEST, word_tokens=((30,), (31,), (32,)))
    assert score_request(directory, tmp_path, other_request).logits != first.logits
    shutil.copy(make_model(seed=1) / "model.safetensors", directory)  # the same file name and size
    assert score_request(directory, tmp_path).logits != first.logits


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_score_rejects_non_finite_logits_without_caching(make_model, tmp_path, precision):
    path = make_model() / "model.safetensors"
    weights = load_file(path)
    save_file(weights | {"model.norm.weight": weights["model.norm.weight"] * torch.nan}, path)
    with pytest.raises(InputError, match="non-finite"):
        score_request(path.parent, tmp_path, precision=precision)
    assert not list(tmp_path.rglob("*.json"))


def test_score_retries_fp16_overflow_in_fp32(make_model, tmp_path, capsys):
    directory, overflowing_token = make_model(), 9000
    weights = load_file(directory / "model.safetensors")
    weights["model.embed_tokens.weight"][overflowing_token] *= 1e6
    save_file(weights, directory / "model.safetensors")
    requests = [REQUEST, replace(REQUEST, tokens=(14, overflowing_token))]
    expected = list(create_llm(directory, tmp_path, "fp32").score(requests))
    llm = create_llm(directory, tmp_path, "fp16")
    actual = list(llm.score(requests))
    assert "Retrying in fp32" in capsys.readouterr().err
    assert actual[0].logits == pytest.approx(expected[0].logits, abs=0.05)
    assert actual[1].logits == pytest.approx(expected[1].logits, abs=1e-4)
    (next_result,) = llm.score([REQUEST])
    assert next_result.logits == pytest.approx(expected[0].logits, abs=0.05)


def test_score_never_runs_custom_model_code(make_model, tmp_path):
    directory, marker_path = make_model(), tmp_path / "executed"
    (directory / "custom.py").write_text(f"open({str(marker_path)!r}, 'w')")
    config = {"model_type": "custom", "auto_map": {"AutoConfig": "custom.C", "AutoModelForCausalLM": "custom.M"}}
    (directory / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match="cannot be loaded"):
        score_request(directory, tmp_path)
    assert not marker_path.exists()


def test_tokenizer_loads_from_a_sentencepiece_model_alone(small_t5_model, tmp_path):
    directory = hub.locate_model(small_t5_model, require_weights=False)
    for name in ("config.json", "spiece.model", "tokenizer_config.json"):
        shutil.copy(directory / name, tmp_path)
    actual, expected = (Tokenizer(path).encode("Seas rise.") for path in (tmp_path, directory))
    assert actual == expected


def test_apply_chat_template_prepends_the_system_message_without_a_system_role(make_model):
    directory = make_model()
    (directory / "chat_template.jinja").write_text(
        "{% for m in messages %}{% if m.role == 'system' %}{{ raise_exception('No system role') }}"
        "{% elif m.role == 'user' %}[INST] {{ m.content }} [/INST]{% else %} {{ m.content }}</s>{% endif %}{% endfor %}"
    )
    assert (
        Tokenizer(directory).apply_chat_template("True?", "Be brief.", "Answer:")
        == "[INST] Be brief.\n\nTrue? [/INST] Answer:"
    )
