import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

SINGLE_THREAD_ENVIRONMENT = os.environ | {"OMP_NUM_THREADS": "1"}


def test_run_resumes_to_the_same_predictions_after_a_kill(tiny_model, tmp_path):
    command = [sys.executable, Path(__file__).with_name("interruption_driver.py"), tmp_path, tiny_model]
    uninterrupted, *resumed = json.loads(subprocess.check_output(command, env=SINGLE_THREAD_ENVIRONMENT))
    assert [result["exit_code"] for result in resumed] == [-signal.SIGKILL] * 20
    assert {result["predictions"] for result in resumed} == {uninterrupted["predictions"]}
    rescored_counts = [result["scored_count"] for result in resumed]
    assert rescored_counts == sorted(rescored_counts, reverse=True)  # A later kill leaves less to score.
    assert rescored_counts[0] == uninterrupted["scored_count"]
    assert rescored_counts[-1] == 0
    assert len(set(rescored_counts)) > 5


def test_run_gives_the_same_predictions_in_concurrent_and_distributed_processes(sample_paths, tiny_model, tmp_path):
    def build_arguments(workdir, output_path):
        flags = {"evidence": sample_paths["evidence"], "train": sample_paths["train"], "claims": sample_paths["dev"]}
        flags |= {"model": tiny_model, "workdir": workdir, "out": output_path, "folds": 3, "precision": "fp32"}
        return ["-m", "claimsift", "run", *(f"--{name}={value}" for name, value in flags.items())]

    output_paths = [tmp_path / f"{name}.json" for name in ("first", "second", "distributed")]
    processes = [
        subprocess.Popen([sys.executable, *build_arguments(tmp_path / "shared", path)], env=SINGLE_THREAD_ENVIRONMENT)
        for path in output_paths[:2]
    ]
    assert [process.wait() for process in processes] == [0, 0]
    assert len(list((tmp_path / "shared/runs").iterdir())) == 1

    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    launcher = [sys.executable, "-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes=2"]
    command = [*launcher, f"--main_process_port={port}", *build_arguments(tmp_path / "sharded", output_paths[2])]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    subprocess.run(command, env=environment, check=True)
    assert len({path.read_text() for path in output_paths}) == 1
    score_files = [json.loads(path.read_bytes()) for path in (tmp_path / "sharded/cache/scores").rglob("*.json")]
    assert len(score_files) >= 4  # Each process saves its shard of the calibration claims, then of the dev claims.
    assert sum(map(len, score_files)) == len(set().union(*score_files))
