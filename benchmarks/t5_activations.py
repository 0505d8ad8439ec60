"""FLAN-T5's largest activation in each layer on train prompts, and the error of fp16 inference relative to fp32."""

import argparse
import random
import sys
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn
from transformers import AutoModelForSeq2SeqLM

from claimsift.data.claims import read_claims
from claimsift.folds import sample_claims
from claimsift.icl.engine import hardware, hub
from claimsift.icl.engine.loading import load_engine
from claimsift.icl.engine.t5 import FEED_FORWARD_SCALE
from claimsift.icl.scoring import Question

from . import common

FP16_MAX = torch.finfo(torch.float16).max
MIN_MARGIN = 4
# The engine divides these activations by FEED_FORWARD_SCALE.
RESCALED_ACTIVATIONS = ("wi_1 output", "wo input", "wo output")


def build_requests(arguments: argparse.Namespace) -> tuple[Path, list[Question]]:
    """Return the model directory and a seeded sample of the entailment template's prompts on train claims."""
    pipeline = common.fit_pipeline_without_llm(arguments, reranker="none", template="entailment", model=arguments.model)
    claims = sample_claims(read_claims(arguments.data / "train-claims.json"), arguments.prompts, 0)
    prompter = pipeline.reader.prompters[0]
    requests = []
    for case in pipeline.cases(claims):
        for prompt in prompter.prompts(case):
            requests.append(prompt.question)
            requests += [prompter.relevance_question(prompt, query) for query in prompter.template.header.relevance]
    random.Random(0).shuffle(requests)
    return hub.locate_model(pipeline.reader.models[0], require_weights=True), requests[: arguments.prompts]


@torch.inference_mode()
def record_activations(model_directory: Path, requests: list[Question]) -> tuple[dict[tuple[str, str], float], Tensor]:
    """Run `transformers` in fp32. Return the largest magnitude by (block, activation), and the next-token logits."""
    model = AutoModelForSeq2SeqLM.from_pretrained(model_directory, dtype=torch.float32).to(hardware.get_device())
    maxima: dict[tuple[str, str], float] = {}

    def update_maxima(block, layer_name, _module, inputs, output):
        for side, tensor in (("input", inputs[0]), ("output", output)):
            key = block, f"{layer_name} {side}"
            maxima[key] = max(maxima.get(key, 0.0), float(tensor.abs().max()))

    for name, module in model.named_modules():
        if isinstance(module, nn.Linear) and ".block." in name:
            stack, _, block_index, *_, layer_name = name.split(".")
            module.register_forward_hook(partial(update_maxima, f"{stack} {block_index}", layer_name))
    start_ids = torch.tensor([[model.config.decoder_start_token_id]], device=model.device)
    logits = []
    for request in requests:
        input_ids = torch.tensor([request.tokens], device=model.device)
        logits.append(model(input_ids, decoder_input_ids=start_ids, use_cache=False).logits[0, -1].cpu())
    return maxima, torch.stack(logits)


def report_margins(maxima: dict[tuple[str, str], float]) -> float:
    """Print each block's largest activations, and return the smallest ratio of FP16_MAX to a rescaled activation."""
    rows = []
    for block in dict.fromkeys(block for block, _ in maxima):
        values = {name: value for (value_block, name), value in maxima.items() if value_block == block}
        rescaled_max = max(values[name] for name in RESCALED_ACTIVATIONS)
        other_max = max(value for name, value in values.items() if name not in RESCALED_ACTIVATIONS)
        margin = FP16_MAX / max(rescaled_max / FEED_FORWARD_SCALE, other_max)
        rows.append((block, round(values["wo input"]), round(values["wo output"]), round(other_max), margin))
    common.print_table(["block", "gate product", "feed-forward output", "largest unscaled", "margin in fp16"], rows)
    return min(row[-1] for row in rows)


def report_fp16_error(model_directory: Path, requests: list[Question], expected_logits: Tensor) -> None:
    """Compare the engine in fp16 with `expected_logits`, on the first token of each label word."""
    actual_logits = load_engine(model_directory, "fp16").collect_logits([(request.tokens, ()) for request in requests])
    errors, match_count = [], 0
    for request, actual_row, expected_row in zip(requests, actual_logits, expected_logits, strict=True):
        token_ids = [word[0] for word in request.word_tokens]
        actual, expected = actual_row[token_ids].log_softmax(0), expected_row[token_ids].log_softmax(0)
        errors += (actual - expected).abs().tolist()
        match_count += int(actual.argmax() == expected.argmax())
    print(f"\nfp16 selects the same label word as fp32 in {match_count} of {len(requests)} prompts.")
    print(f"Log-probability error: mean {sum(errors) / len(errors):.4f}, maximum {max(errors):.4f}")


def main() -> None:
    parser = common.build_parser(__doc__)
    parser.add_argument("--prompts", type=int, default=60, help="the maximum number of prompts")
    parser.add_argument("--model", help="a FLAN-T5 model to use instead of the template's")
    arguments = parser.parse_args()
    model_directory, requests = build_requests(arguments)
    maxima, fp32_logits = record_activations(model_directory, requests)
    margin = report_margins(maxima)
    report_fp16_error(model_directory, requests, fp32_logits)
    if margin < MIN_MARGIN:
        sys.exit(f"FEED_FORWARD_SCALE={FEED_FORWARD_SCALE} leaves a margin of {margin:.1f}, below {MIN_MARGIN}.")


if __name__ == "__main__":
    main()
