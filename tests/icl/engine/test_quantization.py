import os
import subprocess
import sys

import pytest
import torch
from huggingface_hub import constants

from claimsift.icl.engine import hub, quantization
from claimsift.icl.engine.loading import load_engine

pytestmark = pytest.mark.int8

RELATIVE_ERROR_SCRIPT = """
import torch
from claimsift.icl.engine.quantization import replace_linear_layers
torch.manual_seed(0)
model, inputs = torch.nn.Sequential(torch.nn.Linear(512, 256)).requires_grad_(False), torch.randn(1, 64, 512)
inputs[..., 7] *= 100
expected = model(inputs)
replace_linear_layers(model)
print(float((model(inputs) - expected).norm() / expected.norm()))
"""


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(quantization, "MIN_CACHED_WEIGHT_COUNT", 0)
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path / "assets"))
    return tmp_path / "assets"


def compute_int8_logits(directory):
    return load_engine(directory, "int8").collect_logits([(tuple(range(100, 130)), ())])


@pytest.mark.parametrize("instruction_set", ["AVX2", "AVX512_CORE", "ALL"])
def test_int8_linear_does_not_overflow_on_any_instruction_set(instruction_set):
    environment = os.environ | {"ONEDNN_MAX_CPU_ISA": instruction_set}
    assert 0 < float(subprocess.check_output([sys.executable, "-c", RELATIVE_ERROR_SCRIPT], env=environment)) < 0.02


@pytest.mark.parametrize("model_fixture", ["tiny_model", "small_t5_model"])
def test_weight_cache_reproduces_logits_and_is_rebuilt_if_truncated(model_fixture, request, cache_directory):
    directory = hub.locate_model(str(request.getfixturevalue(model_fixture)), require_weights=True)
    expected = compute_int8_logits(directory)
    (path,) = cache_directory.rglob("*.safetensors")
    modification_time, content = path.stat().st_mtime_ns, path.read_bytes()
    assert torch.equal(compute_int8_logits(directory), expected)
    assert path.stat().st_mtime_ns == modification_time
    path.write_bytes(content[:-100])
    assert torch.equal(compute_int8_logits(directory), expected)
    assert path.read_bytes() == content


def test_weight_cache_is_replaced_when_weights_change(make_model, cache_directory):
    directory, other_directory = make_model(), make_model(seed=1)
    compute_int8_logits(directory)
    (directory / "model.safetensors").unlink()
    (directory / "model.safetensors").write_bytes((other_directory / "model.safetensors").read_bytes())
    actual = compute_int8_logits(directory)
    assert len(list(cache_directory.rglob("*.safetensors"))) == 1
    assert torch.equal(actual, compute_int8_logits(other_directory))


def test_weight_cache_is_skipped_if_directory_is_not_writable(tiny_model, cache_directory, capsys):
    cache_directory.write_text("a file at the path of the cache directory")
    assert compute_int8_logits(tiny_model).isfinite().all()
    assert "will be quantized again" in capsys.readouterr().err
