from types import SimpleNamespace

import pytest
import torch
from transformers import AutoConfig

from claimsift import InputError
from claimsift.icl.engine import hardware, kernels

SMOLLM2_SHAPE = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 24, "vocab_size": 49152}
FLAN_T5_SHAPE = {"num_heads": 16, "d_model": 1024, "d_ff": 2816, "num_layers": 24, "feed_forward_proj": "gated-gelu"}


@pytest.fixture
def t4_properties(monkeypatch):
    """Mock a T4, and return its mutable device properties."""
    properties = SimpleNamespace(total_memory=15.8e9)
    monkeypatch.setattr(hardware, "get_device", lambda: torch.device("cuda", 0))
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (7, 5))
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "Tesla T4")
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: properties)
    return properties


@pytest.mark.parametrize(
    ("model_type", "shape", "total_memory", "expected"),
    [
        ("llama", SMOLLM2_SHAPE, 15.8e9, "fp16"),
        ("t5", FLAN_T5_SHAPE, 15.8e9, "fp16"),
        ("llama", SMOLLM2_SHAPE, 6e9, "nf4"),
        ("llama", SMOLLM2_SHAPE | {"num_hidden_layers": 44}, 15.8e9, "nf4"),
        ("llama", SMOLLM2_SHAPE | {"num_hidden_layers": 44}, 80e9, "nf4"),
    ],
)
def test_resolve_precision_selects_fp16_if_it_fits(t4_properties, tmp_path, model_type, shape, total_memory, expected):
    AutoConfig.for_model(model_type, **shape).save_pretrained(tmp_path)
    (tmp_path / "tokenizer.json").touch()
    t4_properties.total_memory = total_memory
    assert hardware.resolve_precision("auto", tmp_path) == expected


def test_resolve_precision_rejects_bf16_on_t4(t4_properties):
    with pytest.raises(InputError, match="bf16 is not available on Tesla T4"):
        hardware.resolve_precision("bf16", "model")


@pytest.mark.int8
def test_resolve_precision_announces_fp32_fallback_once(monkeypatch, capsys):
    monkeypatch.setattr(kernels, "multiply_int8", lambda *_: torch.ops.onednn.no_such_operator)
    monkeypatch.setattr(kernels, "is_int8_available", kernels.is_int8_available.__wrapped__)
    assert hardware.resolve_precision("auto", "first") == "fp32"
    assert hardware.resolve_precision("auto", "second") == "fp32"
    assert capsys.readouterr().err.count(f"int8 operators of torch {torch.__version__} failed") == 1


def test_get_compute_dtype_is_fp16_for_nf4_on_t4(t4_properties):
    assert hardware.get_compute_dtype("nf4") == torch.float16


def test_get_compute_dtype_is_fp32_if_cpu_emulates_bf16(monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    assert hardware.get_compute_dtype("int8") == torch.float32


def test_copy_to_host_waits_for_a_batch_after_queuing_the_next(monkeypatch):
    calls = []

    def record_event():
        batch_name = calls[-1].removeprefix("queue ")
        return SimpleNamespace(synchronize=lambda: calls.append(f"wait {batch_name}"))

    def queue_batches():
        for name in "ab":
            calls.append(f"queue {name}")
            yield name, SimpleNamespace(is_cuda=True, device=None, to=lambda *_, **__: None)

    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: SimpleNamespace(record_event=record_event))
    for name, _ in hardware.copy_to_host(queue_batches()):
        calls.append(f"read {name}")
    assert calls == ["queue a", "queue b", "wait a", "read a", "wait b", "read b"]
