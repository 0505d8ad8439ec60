import random

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, BitsAndBytesConfig

from claimsift import GPUMemoryError
from claimsift.data.bundled import SAMPLE
from claimsift.data.claims import read_claims
from claimsift.icl.engine import attention, hardware, hub
from claimsift.icl.engine.loading import load_engine
from claimsift.icl.engine.packing import pack_sequences
from claimsift.icl.engine.quantization import Int8Linear


def create_branching_sequences(seed, count=12):
    """Return sequences with common prefixes of many lengths. Some are prefixes of others."""
    generator, sequences = random.Random(seed), [()]
    for _ in range(count):
        parent = generator.choice(sequences)
        prefix = parent[: generator.randint(0, len(parent))]
        sequences.append(prefix + tuple(generator.choices(range(9, 500), k=generator.randint(1, 60))))
    return [*sequences[1:], sequences[-1][:1]]


@torch.no_grad()
def compute_reference_logits(directory, sequences, **options):
    model = AutoModelForCausalLM.from_pretrained(directory, **{"dtype": torch.float32} | options)
    rows = [model(torch.tensor([sequence], device=model.device)).logits[0, -1] for sequence in sequences]
    return torch.stack(rows).float().cpu()


def compute_logits(engine, sequences, max_batch_tokens):
    engine.max_batch_tokens = max_batch_tokens
    return engine.collect_logits([(sequence, ()) for sequence in sequences])


def assert_logits_match(actual, expected):
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=0)


def compute_mean_error(actual, expected):
    return (actual.log_softmax(1) - expected.log_softmax(1)).abs().mean()


@pytest.fixture(scope="module")
def pretrained_case(small_model):
    """The model directory, prompts, label token ids and fp32 reference logits."""
    directory = hub.locate_model(small_model, require_weights=True)
    tokenizer = AutoTokenizer.from_pretrained(directory)
    texts = [f"Is each claim True or False?\nClaim: {claim.text}\nAnswer:" for claim in read_claims(SAMPLE["dev"])]
    prompts = [tuple(tokenizer(text).input_ids) for text in texts]
    token_ids = [tokenizer(word).input_ids[0] for word in (" True", " False", " Unknown")]
    return directory, prompts, token_ids, compute_reference_logits(directory, prompts)


@pytest.mark.parametrize(
    ("architecture", "options"),
    [("llama", {}), ("qwen2", {}), ("mistral", {"sliding_window": 16}), ("gpt2", {}), ("qwen3", {"head_dim": 8})],
)
@pytest.mark.parametrize("attention_class", [attention.SegmentAttention, attention.TiledAttention])
def test_forward_packed_matches_transformers(make_model, monkeypatch, architecture, options, attention_class):
    monkeypatch.setattr(attention, "TILE_ROWS", 24)
    directory = make_model(architecture, **options)
    engine = load_engine(directory, "fp32")
    assert engine.is_packing
    engine.attention, engine.cached_tokens = attention_class(), ()
    for seed, max_batch_tokens in enumerate([7, 64, 4096]):
        sequences = create_branching_sequences(seed)
        expected = compute_reference_logits(directory, sequences)
        assert_logits_match(compute_logits(engine, sequences, max_batch_tokens), expected)


@pytest.mark.parametrize(
    ("architecture", "options"),
    [
        ("bloom", {}),
        ("gemma2", {"head_dim": 8, "attn_logit_softcapping": 0.1}),
        ("phimoe", {"sliding_window": 16, "num_local_experts": 2}),  # only its mask applies the sliding window
    ],
)
def test_load_engine_preserves_nonstandard_attention(make_model, architecture, options):
    directory, sequences = make_model(architecture, **options), create_branching_sequences(0)
    expected = compute_reference_logits(directory, sequences, attn_implementation="eager")
    assert_logits_match(compute_logits(load_engine(directory, "fp32"), sequences, 64), expected)


@pytest.mark.parametrize("mask_value", [0.0, torch.nan])
def test_select_forward_path_rejects_wrong_or_nan_logits(tiny_model, monkeypatch, capsys, mask_value):
    mask = torch.full((1, attention.KEY_BLOCK), mask_value)
    monkeypatch.setattr(attention.SegmentAttention, "_build_mask", lambda *_: mask)
    engine, sequences = load_engine(tiny_model, "fp32"), create_branching_sequences(0)
    assert not engine.is_packing
    assert "batch size is 1" in capsys.readouterr().err
    assert_logits_match(compute_logits(engine, sequences, 64), compute_reference_logits(tiny_model, sequences))


def test_forward_unpacked_is_finite_when_attention_scores_exceed_fp16(make_model):
    engine = load_engine(make_model("qwen2"), "fp16")
    layer = engine.model.model.layers[0].self_attn
    layer.q_proj.bias.fill_(300)
    layer.k_proj.bias.fill_(300)
    engine.set_packing(False)
    assert compute_logits(engine, create_branching_sequences(0), 64).isfinite().all()


def test_segment_attention_is_accurate_for_large_scores_in_bf16():
    torch.manual_seed(0)
    query, key, value = (torch.randn(2, 40, 64).bfloat16() for _ in range(3))
    query[..., 0], key[..., 0] = 60, 300  # the magnitudes of Qwen2's biases
    (batch,) = pack_sequences([tuple(range(40))], 40)
    segment_attention = attention.SegmentAttention()
    segment_attention.start_batch(batch, torch.arange(40))
    actual = segment_attention.attend(torch.nn.Identity(), query, key, value, None, 0.125).transpose(0, 1)
    expected = torch.nn.functional.scaled_dot_product_attention(
        query.double(), key.double(), value.double(), is_causal=True
    )
    assert (actual - expected).norm() / expected.norm() < 0.01


def test_tiled_attention_cost_is_linear_in_batch_size(tiny_model, monkeypatch):
    engine, score_counts = load_engine(tiny_model, "fp32"), []
    engine.attention = attention.TiledAttention()

    def count_scores(*tensors, attn_mask, scale):
        score_counts.append(attn_mask.numel())
        return torch.nn.functional.scaled_dot_product_attention(*tensors, attn_mask=attn_mask, scale=scale)

    monkeypatch.setattr(attention, "scaled_dot_product_attention", count_scores)
    for prompt_count in (8, 32):
        engine.cached_tokens = ()
        compute_logits(engine, [(token,) * 64 for token in range(prompt_count)], 4096)
    assert score_counts[-1] == 4 * score_counts[0]


@pytest.mark.int8
@pytest.mark.parametrize("architecture", ["bloom", "gpt2"])
def test_load_engine_quantizes_other_architectures(make_model, architecture):
    directory, sequences = make_model(architecture), create_branching_sequences(0)
    engine, expected = load_engine(directory, "int8"), compute_reference_logits(directory, sequences)
    assert sum(isinstance(layer, Int8Linear) for layer in engine.model.modules()) == 8
    assert (compute_logits(engine, sequences, 64) - expected).std() < 0.1 * expected.std()


@pytest.mark.int8
def test_load_engine_accepts_multimodal_model(tmp_path):
    shape = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 4}
    text_config = shape | {"vocab_size": 600, "head_dim": 8}
    vision_config = shape | {"image_size": 32, "patch_size": 2}
    config = AutoConfig.for_model("gemma3", text_config=text_config, vision_config=vision_config)
    AutoModelForCausalLM.from_config(config).save_pretrained(tmp_path)
    sequences = create_branching_sequences(0)
    expected = compute_reference_logits(tmp_path, sequences)
    assert (compute_logits(load_engine(tmp_path, "int8"), sequences, 64) - expected).std() < 0.1 * expected.std()


def test_load_engine_reports_out_of_memory(tiny_model, monkeypatch):
    def raise_out_of_memory(*_, **__):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(AutoModelForCausalLM, "from_pretrained", raise_out_of_memory)
    with pytest.raises(GPUMemoryError, match="does not fit in GPU memory"):
        load_engine(tiny_model, "fp16")


def test_forward_packed_matches_transformers_on_pretrained_model(pretrained_case):
    directory, prompts, _, expected = pretrained_case
    assert_logits_match(compute_logits(load_engine(directory, "fp32"), prompts, 50), expected)


@pytest.mark.parametrize("precision", [pytest.param("int8", marks=pytest.mark.int8), "bf16", "fp16"])
def test_forward_packed_in_low_precision_is_accurate_at_any_batch_size(pretrained_case, precision):
    directory, prompts, token_ids, expected = pretrained_case
    engine = load_engine(directory, precision)
    assert engine.is_packing
    actual = compute_logits(engine, prompts, 256)[:, token_ids]
    assert compute_mean_error(actual, expected[:, token_ids]) < 0.15
    torch.testing.assert_close(compute_logits(engine, prompts[3:6], 13)[:, token_ids], actual[3:6], atol=0.3, rtol=0)


def test_forward_packed_in_nf4_matches_transformers(pretrained_case):
    directory, prompts, token_ids, _ = pretrained_case
    dtype = hardware.get_compute_dtype("nf4")
    config = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=dtype)
    options = {"dtype": dtype, "quantization_config": config, "device_map": {"": hardware.get_device()}}
    expected = compute_reference_logits(directory, prompts[:3], **options)[:, token_ids]
    engine = load_engine(directory, "nf4")
    assert type(engine.model.model.layers[0].mlp.up_proj).__name__ == "Linear4bit"
    actual = compute_logits(engine, prompts[:3], 256)[:, token_ids]
    torch.testing.assert_close(actual.log_softmax(1), expected.log_softmax(1), atol=0.4, rtol=0)


@pytest.mark.int8
def test_forward_packed_in_int8_is_accurate_with_fp32_activations(pretrained_case):
    directory, prompts, token_ids, expected = pretrained_case
    actual = compute_logits(load_engine(directory, "int8", torch.float32), prompts, 256)
    assert compute_mean_error(actual[:, token_ids], expected[:, token_ids]) < 0.15


def test_compute_next_token_logits_halves_batches_when_out_of_memory(tiny_model):
    engine, sequences = load_engine(tiny_model, "fp32"), create_branching_sequences(1)
    expected, max_row_count = compute_logits(engine, sequences, 256), 100

    def limit_rows(_module, inputs):
        if inputs[0].shape[1] > max_row_count:
            raise torch.OutOfMemoryError

    engine.model.model.layers[1].input_layernorm.register_forward_pre_hook(limit_rows)
    assert_logits_match(compute_logits(engine, sequences, 4096), expected)
    max_row_count = 1
    with pytest.raises(GPUMemoryError, match="out of memory"):
        compute_logits(engine, sequences, 4096)


def test_forward_packed_reuses_prefix_between_calls(tiny_model):
    engine, prefix, token_counts = load_engine(tiny_model, "fp32"), tuple(range(10, 90)), []
    embeddings = engine.model.get_input_embeddings()
    embeddings.register_forward_pre_hook(lambda _module, inputs: token_counts.append(inputs[0].numel()))
    for sequence in ((*prefix, 5, 6), (*prefix, 7), (*prefix, 7), prefix[:9], prefix * 6, (3, *prefix)):
        assert_logits_match(compute_logits(engine, [sequence], 999), compute_reference_logits(tiny_model, [sequence]))
    assert token_counts == [82, 1, 1, 1, 471, 81]
