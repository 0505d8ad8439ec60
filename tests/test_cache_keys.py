import shutil

import grimp
import pytest

from claimsift import cache_keys
from claimsift.cache_keys import PACKAGE_DIRECTORY, compute_code_hash

GROUPS = {
    "index": cache_keys.INDEX_CODE,
    "first stage": cache_keys.FIRST_STAGE_CODE,
    "engine": cache_keys.ENGINE_CODE,
    "pipeline": cache_keys.PIPELINE_CODE,
    "run": cache_keys.RUN_CODE,
}
# These modules change no cached value, or a key contains the values that they provide.
UNHASHED_MODULES = {"cache_keys", "config", "distributed", "errors", "file_io", "progress"}
UNHASHED_IMPORTS = {
    "index": {"deduplication"},  # Only for claims.
    "first stage": {"data.corpus", "data.predictions"},  # The corpus digest and the pipeline's key cover these.
    "engine": set(),
    "pipeline": {"store.cache"},
}


def compute_hashes():
    return {name: compute_code_hash(dependencies) for name, dependencies in GROUPS.items()}


def find_changed_groups(old_hashes):
    return {name for name, code_hash in compute_hashes().items() if code_hash != old_hashes[name]}


@pytest.fixture
def package_copy(tmp_path, monkeypatch):
    directory = shutil.copytree(PACKAGE_DIRECTORY, tmp_path / "claimsift", ignore=shutil.ignore_patterns("*.pyc"))
    monkeypatch.setattr(cache_keys, "PACKAGE_DIRECTORY", directory)
    return directory


@pytest.mark.parametrize(
    ("file_name", "expected_groups"),
    [
        ("report/views/verdict.py", set()),
        ("errors.py", set()),
        ("evaluation/metrics.py", {"run"}),
        ("demos/selectors.py", {"pipeline", "run"}),
        ("retrieval/second_stage.py", {"pipeline", "run"}),
        ("data/documents/pdf.py", {"index", "pipeline", "run"}),
        ("retrieval/reranker/model.py", {"first stage", "pipeline", "run"}),
        ("icl/engine/attention.py", {"engine", "pipeline", "run"}),
    ],
)
def test_compute_code_hash_changes_only_for_dependents_of_an_edit(monkeypatch, tmp_path, file_name, expected_groups):
    old_hashes = compute_hashes()
    directory = shutil.copytree(PACKAGE_DIRECTORY, tmp_path / "claimsift", ignore=shutil.ignore_patterns("*.pyc"))
    with (directory / file_name).open("a") as file:
        file.write("EDITED = True\n")
    monkeypatch.setattr(cache_keys, "PACKAGE_DIRECTORY", directory)
    assert find_changed_groups(old_hashes) == expected_groups


def test_compute_code_hash_changes_with_a_library_version(monkeypatch):
    old_hashes, get_version = compute_hashes(), cache_keys._get_library_version
    monkeypatch.setattr(
        cache_keys, "_get_library_version", lambda name: "0" if name == "PyStemmer" else get_version(name)
    )
    assert find_changed_groups(old_hashes) == GROUPS.keys() - {"engine"}


def test_compute_code_hash_ignores_an_edit_after_the_file_was_hashed(package_copy):
    old_hashes = compute_hashes()
    (package_copy / "records.py").write_text("")
    assert find_changed_groups(old_hashes) == set()


def test_compute_code_hash_accepts_a_partial_package(package_copy):
    old_hashes = compute_hashes()
    for name in ("commands", "data/documents", "icl/zero_shot"):
        shutil.rmtree(package_copy / name)
    assert find_changed_groups(old_hashes) == {"index", "pipeline", "run"}


@pytest.mark.parametrize("group", UNHASHED_IMPORTS)
def test_dependencies_cover_every_import_of_their_sources(group):
    modules = set()
    for pattern in GROUPS[group].sources.split():
        paths = list(PACKAGE_DIRECTORY.glob(f"{pattern}.py"))
        assert paths, pattern
        for path in paths:
            modules.add(".".join(path.relative_to(PACKAGE_DIRECTORY).with_suffix("").parts).removesuffix(".__init__"))
    graph = grimp.build_graph("claimsift", cache_dir=None)
    imported_modules = set()
    for module in modules:
        for name in graph.find_modules_directly_imported_by(f"claimsift.{module}"):
            imported_modules.add(name.removeprefix("claimsift."))
    assert imported_modules - modules - UNHASHED_MODULES - UNHASHED_IMPORTS[group] == set()
