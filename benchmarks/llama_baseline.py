"""The llama.cpp baseline: the default decoder's weights, quantized by llama.cpp."""

import json
from pathlib import Path

import gguf
import llama_cpp
import numpy as np
import torch
from llama_cpp import Llama
from safetensors.torch import load_file

from claimsift.file_io import open_atomic_path

from .llm_baselines import ScoreFunction

QUANTIZATIONS = ("Q4_0", "Q4_K_M", "Q5_K_M", "Q6_K", "Q8_0")


def load_scorer(directory: Path, quantization: str, cache_directory: Path) -> ScoreFunction:
    """Prompts are scored in sorted order, which maximizes the hits in llama.cpp's prefix cache."""
    path, thread_count = quantize_model(directory, quantization, cache_directory), torch.get_num_threads()
    model = Llama(
        str(path), n_ctx=2048, n_threads=thread_count, n_threads_batch=thread_count, flash_attn=True, verbose=False
    )

    def score_prompts(prompts, token_ids):
        model.reset()
        logits = {}
        for prompt in sorted(set(prompts)):
            model.n_tokens = Llama.longest_token_prefix(model.input_ids[: model.n_tokens].tolist(), prompt[:-1])
            model.eval(prompt[model.n_tokens :])
            last_logits = llama_cpp.llama_get_logits_ith(model.ctx, -1)
            logits[prompt] = [last_logits[token] for token in token_ids]
        return np.array([logits[prompt] for prompt in prompts])

    return score_prompts


def quantize_model(directory: Path, quantization: str, cache_directory: Path) -> Path:
    """Return the path of the quantized GGUF file in `cache_directory`, and create it if it is missing."""
    fp16_path = cache_directory / f"{directory.name}-F16.gguf"
    quantized_path = cache_directory / f"{directory.name}-{quantization}.gguf"
    if not fp16_path.exists():
        with open_atomic_path(fp16_path) as temporary_path:
            _write_gguf(directory, temporary_path)
    if not quantized_path.exists():
        options = llama_cpp.llama_model_quantize_default_params()
        options.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{quantization}")
        with open_atomic_path(quantized_path) as temporary_path:
            if status := llama_cpp.llama_model_quantize(bytes(fp16_path), bytes(temporary_path), options):
                raise RuntimeError(f"llama_model_quantize returned {status} for quantization={quantization}")
    return quantized_path


def _write_gguf(directory: Path, path: Path) -> None:
    """Convert a model of the Llama architecture. The file has no vocabulary, since prompts are token ids."""
    config = json.loads((directory / "config.json").read_bytes())
    head_counts = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(head_counts["q_proj"])
    writer.add_head_count_kv(head_counts["k_proj"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    name_map = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weight in load_file(directory / "model.safetensors").items():
        # llama.cpp's rotary embedding pairs adjacent channels, and that of `transformers` pairs a head's two halves.
        if head_count := head_counts.get(name.split(".")[-2]):
            weight = weight.unflatten(0, (head_count, 2, -1)).transpose(1, 2).flatten(0, 2)
        values, gguf_name = weight.float().numpy(), name_map.get_name(name, try_suffixes=(".weight",))
        writer.add_tensor(gguf_name, values if values.ndim == 1 else values.astype(np.float16))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
