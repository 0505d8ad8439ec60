import pytest
import torch
from transformers import AutoConfig, AutoModelForSeq2SeqLM, AutoTokenizer

from claimsift.data.bundled import SAMPLE
from claimsift.data.claims import read_claims
from claimsift.icl.engine import hub, t5
from claimsift.icl.engine.base import compute_relative_error
from claimsift.icl.engine.loading import load_engine

TINY_SHAPE = {"d_model": 64, "d_ff": 64, "num_layers": 2, "num_heads": 2, "decoder_start_token_id": 0}
TINY_STEPS = [((5, 6, 7, 8, 1), ()), ((5, 6, 7, 8, 1), (3,)), (tuple(range(20, 50)), ())]


@torch.no_grad()
def compute_reference_logits(directory, steps):
    model = AutoModelForSeq2SeqLM.from_pretrained(directory, dtype=torch.float32)
    rows = []
    for prompt, continuation_prefix in steps:
        decoder_ids = torch.tensor([[model.config.decoder_start_token_id, *continuation_prefix]])
        rows.append(model(torch.tensor([prompt]), decoder_input_ids=decoder_ids).logits[0, -1])
    return torch.stack(rows)


def compute_logits(engine, steps, max_batch_tokens):
    engine.max_batch_tokens = max_batch_tokens
    return engine.collect_logits(steps)


def save_overflowing_model(directory, feed_forward_proj, input_factor, output_factor):
    """Save a tiny T5 whose feed-forward input and output weights are multiplied by the given factors."""
    torch.manual_seed(0)
    config = AutoConfig.for_model("t5", feed_forward_proj=feed_forward_proj, **TINY_SHAPE)
    model = AutoModelForSeq2SeqLM.from_config(config).requires_grad_(False)
    for name, weight in model.named_parameters():
        if ".wi" in name:
            weight *= input_factor
        elif ".wo" in name:
            weight *= output_factor
    model.save_pretrained(directory)


@pytest.fixture(scope="module")
def pretrained_case(small_t5_model):
    """The model directory, steps, label token ids and fp32 reference logits."""
    directory = hub.locate_model(small_t5_model, require_weights=True)
    tokenizer = AutoTokenizer.from_pretrained(directory)
    texts = [f"{claim.text} " * count + "Yes or No?" for count, claim in enumerate(read_claims(SAMPLE["dev"]), 1)]
    prompts = [tuple(tokenizer(text).input_ids) for text in texts]
    steps = [(prompt, ()) for prompt in prompts] + [(prompts[0], (94,)), (prompts[0], (94, 31, 7)), (prompts[5], (94,))]
    token_ids = [tokenizer(word).input_ids[0] for word in ("Yes", "No", "It")]
    return directory, steps, token_ids, compute_reference_logits(directory, steps)


@pytest.mark.parametrize("max_batch_tokens", [1, 100, 4096])
@pytest.mark.parametrize("is_on_gpu", [False, True])
def test_forward_packed_matches_transformers(pretrained_case, monkeypatch, max_batch_tokens, is_on_gpu):
    monkeypatch.setattr(t5, "SORT_WINDOW", 4)
    directory, steps, _, expected = pretrained_case
    engine = load_engine(directory, "fp32")
    assert engine.is_packing
    engine.is_on_gpu = is_on_gpu
    torch.testing.assert_close(compute_logits(engine, steps, max_batch_tokens), expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("precision", "tolerance"),
    [pytest.param("int8", 0.15, marks=pytest.mark.int8), ("bf16", 0.1), ("fp16", 0.1), ("nf4", 0.6)],
)
def test_forward_packed_in_low_precision_is_accurate_at_any_batch_size(pretrained_case, precision, tolerance):
    directory, steps, token_ids, expected = pretrained_case
    engine = load_engine(directory, precision)
    assert engine.is_packing
    actual = compute_logits(engine, steps, 1024)[:, token_ids]
    assert 0 < (actual.log_softmax(1) - expected[:, token_ids].log_softmax(1)).abs().mean() < tolerance
    torch.testing.assert_close(compute_logits(engine, steps[3:6], 1)[:, token_ids], actual[3:6], atol=0.3, rtol=0)


@pytest.mark.parametrize("is_packing", [True, False])
@pytest.mark.parametrize(("precision", "tolerance"), [("fp16", 0.01), ("nf4", 0.4)])
@pytest.mark.parametrize(("input_factor", "output_factor"), [(300, 1), (10, 2000)], ids=["gate product", "output"])
def test_rescale_feed_forward_prevents_overflow(
    tmp_path, input_factor, output_factor, precision, tolerance, is_packing
):
    save_overflowing_model(tmp_path, "gated-gelu", input_factor, output_factor)
    engine = load_engine(tmp_path, precision, torch.float16)
    assert engine.is_packing
    assert engine.model.encoder.block[0].layer[-1].DenseReluDense.wo.weight.dtype != torch.float32
    engine.set_packing(is_packing)
    expected = compute_reference_logits(tmp_path, TINY_STEPS)
    assert compute_relative_error(engine.collect_logits(TINY_STEPS), expected) < tolerance


def test_forward_unpacked_in_fp16_keeps_other_t5_output_layers_in_fp32(tmp_path):
    save_overflowing_model(tmp_path, "relu", input_factor=100, output_factor=2000)
    actual = load_engine(tmp_path, "fp16").collect_logits(TINY_STEPS)
    assert compute_relative_error(actual, compute_reference_logits(tmp_path, TINY_STEPS)) < 0.01


def test_load_engine_does_not_pack_other_encoder_decoders(pretrained_case, tmp_path):
    _, steps, _, _ = pretrained_case
    AutoModelForSeq2SeqLM.from_config(AutoConfig.for_model("t5", **TINY_SHAPE)).save_pretrained(tmp_path)
    engine = load_engine(tmp_path, "fp32")
    assert not engine.is_packing
    expected = compute_reference_logits(tmp_path, steps)
    torch.testing.assert_close(compute_logits(engine, steps, 100), expected, atol=1e-3, rtol=0)
