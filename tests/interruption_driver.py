"""Kill runs at seeded points, resume each, and print the results as JSON. Usage: DIRECTORY MODEL

Only files survive a kill, so the kill points are the calls that open or rename a file.
Each run is a fork, so that the imports are done once.
"""

import json
import os
import random
import signal
import sys
from pathlib import Path

import sklearn.linear_model  # noqa: F401
import torch
from transformers import AutoTokenizer, LlamaForCausalLM  # noqa: F401

from claimsift import Verifier
from claimsift.data.bundled import SAMPLE
from claimsift.icl import score_cache

KILL_POINT_COUNT = 20
SETTINGS = {"precision": "fp32", "folds": 3, "calibration_claims": 20, "limit": 4, "passages": 1, "epochs": 2}


def run_in_child(workdir, model, kill_point=None):
    """Return the exit code of a child process that is killed at its `kill_point`-th file event."""
    if child_pid := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1])
    file_events, scored_questions, track_progress = [], [], score_cache.track_progress

    def record_file_event(event, arguments):
        if event in ("open", "os.rename") and str(arguments[0]).startswith(str(workdir)):
            file_events.append(event)
            if len(file_events) == kill_point:
                os.kill(os.getpid(), signal.SIGKILL)

    def record_questions(questions, *arguments):
        scored_questions.extend(questions)
        return track_progress(questions, *arguments)

    sys.addaudithook(record_file_event)
    score_cache.track_progress = record_questions
    verifier = Verifier(SAMPLE["evidence"], SAMPLE["train"], workdir=workdir, model=model, **SETTINGS)
    verifier.run(SAMPLE["dev"], workdir / "out.json")
    counts = {"event_count": len(file_events), "scored_count": len(scored_questions)}
    kill_point = None
    (workdir / "counts.json").write_text(json.dumps(counts))
    os._exit(0)


def read_result(workdir):
    return json.loads((workdir / "counts.json").read_text()) | {"predictions": (workdir / "out.json").read_text()}


if __name__ == "__main__":
    torch.optim.AdamW([torch.zeros(1)])  # The first optimizer imports much of torch.
    score_cache.SAVE_INTERVAL_SECONDS = 0
    root, model = Path(sys.argv[1]), sys.argv[2]
    run_in_child(root / "uninterrupted", model)
    results = [read_result(root / "uninterrupted")]
    interval = results[0]["event_count"] // KILL_POINT_COUNT
    for index in range(KILL_POINT_COUNT):
        kill_point = index * interval + random.Random(index).randint(1, interval)
        exit_code = run_in_child(root / str(index), model, kill_point)
        run_in_child(root / str(index), model)
        results.append(read_result(root / str(index)) | {"exit_code": exit_code})
    print(json.dumps(results))
