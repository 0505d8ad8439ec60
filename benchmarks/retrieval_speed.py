"""Time corpus loading, indexing and 1,535 queries against bm25s. Each measurement runs in a new process."""

import argparse
import json
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from claimsift import Settings
from claimsift.pipeline_factory import PipelineFactory
from claimsift.task import load_task

from . import common

TOP_K = 200


def run_claimsift(corpus: Path, queries: list[str], workdir: Path) -> None:
    """Index `corpus` and search it. This includes hashing the corpus and saving the index in `workdir`."""
    index = PipelineFactory(workdir).get_corpus(load_task(Settings(), {"evidence": corpus}, needs_labels=False))
    for query in queries:
        index.search_rows(index.build_query(query), TOP_K)


def run_bm25s(corpus: Path, queries: list[str], backend: str) -> None:
    import bm25s
    import Stemmer

    def tokenize_texts(texts):
        return bm25s.tokenize(texts, stopwords="en", stemmer=Stemmer.Stemmer("english"), show_progress=False)

    index = bm25s.BM25(k1=0.6, b=0.5, backend=backend)
    index.index(tokenize_texts(list(json.loads(corpus.read_bytes()).values())), show_progress=False)
    index.retrieve(tokenize_texts(queries), k=TOP_K, n_threads=-1, show_progress=False)


def write_subsample(corpus: Path, output_path: Path) -> None:
    """Write every tenth passage of `corpus` to `output_path`."""
    output_path.write_text(json.dumps(dict(list(json.loads(corpus.read_bytes()).items())[::10])))


def run_benchmark(arguments: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as temporary_directory:
        subsample_path = Path(temporary_directory, "subsample.json")
        with ProcessPoolExecutor(1) as executor:  # timed subprocesses inherit the peak memory of this process
            executor.submit(write_subsample, arguments.corpus, subsample_path).result()

        def time_job(name, system, corpus, query_count):
            flags = [f"--data={arguments.data}", f"--workdir={temporary_directory}"]
            flags += [f"--only={system}", f"--queries={query_count}"]
            return [name, *common.measure_command([sys.executable, "-m", __spec__.name, corpus, *flags])]

        jobs = [
            ("claimsift", "claimsift", arguments.corpus, 1535),
            ("bm25s, numba back end", "numba", arguments.corpus, 1535),
            ("claimsift, a tenth of the passages", "claimsift", subsample_path, 1535),
            ("claimsift, reopening the index", "claimsift", arguments.corpus, 0),
            ("claimsift, reopening and 1,535 claims", "claimsift", arguments.corpus, 1535),
            ("claimsift, reopening and 15,350 claims", "claimsift", arguments.corpus, 15350),
        ]
        common.print_table(["job", "time", "peak memory"], (time_job(*job) for job in jobs))


def run_system(arguments: argparse.Namespace) -> None:
    names = ("train-claims.json", "dev-claims.json", "test-claims-unlabelled.json")
    texts = [
        claim["claim_text"] for name in names for claim in json.loads((arguments.data / name).read_bytes()).values()
    ]
    queries = [texts[index % len(texts)] for index in range(arguments.queries)]
    if arguments.only == "claimsift":
        run_claimsift(arguments.corpus, queries, arguments.workdir)
    else:
        run_bm25s(arguments.corpus, queries, arguments.only)


if __name__ == "__main__":
    parser = common.build_parser(__doc__)
    parser.add_argument("corpus", type=Path, help="a corpus of about 1.2M passages")
    parser.add_argument("--only", choices=["claimsift", "numba", "numpy"], help="run one system without timing it")
    parser.add_argument("--queries", type=int, default=1535)
    arguments = parser.parse_args()
    if arguments.only:
        run_system(arguments)
    else:
        run_benchmark(arguments)
