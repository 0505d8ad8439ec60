"""Upgrade runs stored in formats 1 to 3 to the current format. A stored file is never rewritten."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..cache_keys import RUN_CODE, compute_code_hash
from ..evaluation.metrics import score_run
from ..records import Run
from .cache import Cache

Json = dict[str, Any]

FORMAT_2_LABEL_SMOOTHING = 0.01
# For each record, the current name of each renamed field.
RUN_FIELDS = {"left_out": "skipped_inputs", "own_stages": "custom_stages", "retrieval": "report"}
CALIBRATION_FIELDS = {"leanings": "logit_biases"}
MODEL_FIELDS = {"trust": "interpolation_weight"}
PASSAGE_FIELDS = {"place": "source_location"}
CANDIDATE_FIELDS = {
    "chosen": "is_cited",
    "given": "is_user_provided",
    "before": "context_before",
    "after": "context_after",
}
GOLD_PASSAGE_FIELDS = {"fate": "retrieval_status"}
RETRIEVAL_STATUSES = {"chosen": "cited", "reranked away": "ranked too low"}
PROMPT_FIELDS = {
    "shed": "dropped_items",
    "remembered": "null_evidence_offsets",
    "checked": "has_relevance_prompts",
    "checks": "relevance_scores",
    "side_answers": "auxiliary_scores",
    "on_evidence": "is_stance_prompt",
    "on_topic": "topic_log_odds",
}


def migrate_metadata(metadata: Json) -> Json:
    """Upgrade the content of a `run.json` in place, and return it."""
    _rename_fields(metadata["run"], RUN_FIELDS)
    if calibration := metadata["calibration"]:
        _rename_fields(calibration, CALIBRATION_FIELDS)
        for model in calibration["models"].values():
            _rename_fields(model, MODEL_FIELDS)
        if metadata["format"] == 2:  # Format 1 applied its regression without smoothing.
            calibration["label_smoothing"] = FORMAT_2_LABEL_SMOOTHING
    return metadata


def migrate_verdict(verdict: Json) -> Json:
    """Upgrade one line of a `trace.jsonl` in place, and return it."""
    for candidate in verdict["candidates"]:
        _rename_fields(candidate, CANDIDATE_FIELDS)
        _rename_fields(candidate["passage"], PASSAGE_FIELDS)
    for gold_passage in verdict["gold"]:
        _rename_fields(gold_passage, GOLD_PASSAGE_FIELDS)
        _rename_fields(gold_passage["passage"], PASSAGE_FIELDS)
        status = gold_passage["retrieval_status"]
        gold_passage["retrieval_status"] = RETRIEVAL_STATUSES.get(status, status)
    for prompt in verdict["prompts"]:
        _rename_fields(prompt, PROMPT_FIELDS)
    for part in verdict.get("parts", ()):
        migrate_verdict(part)
    return verdict


def compute_format_1_scores(workdir: Path, run_key: str, load_run: Callable[[], Run]) -> dict[str, float]:
    """Return the scores that a format 1 `run.json` lacks. They are cached, so that the trace is read only once."""
    cache = Cache(workdir / "cache", use_locks=False).extend_key(run_key, compute_code_hash(RUN_CODE))
    return cache.get_or_build_record("summary", dict[str, int | float], lambda: score_run(load_run()))


def _rename_fields(record: Json, new_names: dict[str, str]) -> None:
    for old_name in new_names.keys() & record.keys():
        record[new_names[old_name]] = record.pop(old_name)
