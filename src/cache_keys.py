"""The code part of cache keys: hashes of the source files and library versions that an artifact depends on."""

import sys
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from .file_io import compute_file_hash, compute_hash

PACKAGE_DIRECTORY = Path(__file__).parent


class Dependencies(NamedTuple):
    """Both fields are space-separated. A missing file or library is allowed, as in a notebook's partial package."""

    sources: str  # Glob patterns in the package, without ".py".
    libraries: str  # Distribution names.


INDEX_CODE = Dependencies(
    "data/**/* records retrieval/analysis retrieval/bm25 retrieval/corpus retrieval/storage",
    "numpy scipy PyStemmer nltk beautifulsoup4 lxml mammoth markdown-it-py pypdfium2 openpyxl",
)
FIRST_STAGE_CODE = Dependencies(
    "data/keyword_extraction deduplication folds records retrieval/analysis retrieval/bm25 retrieval/corpus "
    "retrieval/default_retriever retrieval/reranker/* retrieval/retriever retrieval/storage",
    "numpy scipy PyStemmer scikit-learn torch",
)
ENGINE_CODE = Dependencies("icl/engine/* icl/scoring", "accelerate bitsandbytes numba numpy torch transformers")
PIPELINE_CODE = Dependencies(
    "config data/**/* deduplication demos/* folds icl/**/* pipeline* records retrieval/**/* task",
    f"{INDEX_CODE.libraries} {ENGINE_CODE.libraries} anyascii jinja2 rank-bm25 scikit-learn sentencepiece tokenizers",
)
RUN_CODE = Dependencies(f"{PIPELINE_CODE.sources} commands/run evaluation/*", PIPELINE_CODE.libraries)


def compute_code_hash(dependencies: Dependencies) -> str:
    """Return a hash of the source files, the library versions and the Python version."""
    paths = {path for pattern in dependencies.sources.split() for path in PACKAGE_DIRECTORY.glob(f"{pattern}.py")}
    paths = {path for path in paths if not path.name.startswith(".")}  # An editor's lock files.
    file_hashes = {path.relative_to(PACKAGE_DIRECTORY).as_posix(): _hash_source_file(path) for path in paths}
    versions = {name: _get_library_version(name) for name in dependencies.libraries.split()}
    return compute_hash(file_hashes, versions, sys.version_info[:2])


@cache
def _hash_source_file(path: Path) -> str:
    return compute_file_hash(path)


@cache
def _get_library_version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


# Hashed at import: a file that is edited later must not give its new key to the old code in this process.
for _path in PACKAGE_DIRECTORY.glob("**/[!.]*.py"):
    _hash_source_file(_path)
