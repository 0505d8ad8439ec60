import json
import subprocess
import sys

from claimsift import Settings
from claimsift.cache_keys import PACKAGE_DIRECTORY
from claimsift.data.bundled import SAMPLE
from claimsift.pipeline_factory import PipelineFactory
from claimsift.task import load_task

INPUTS = {role: SAMPLE[role] for role in ("evidence", "train")}
SCRIPT = """
import json, sys
from claimsift import Settings
from claimsift.data.bundled import SAMPLE
from claimsift.pipeline_factory import PipelineFactory
from claimsift.task import load_task

settings, factory = Settings(**json.loads(sys.argv[1])), PipelineFactory(sys.argv[2])
inputs = {role: SAMPLE[role] for role in ("evidence", "train")}
task = load_task(settings, inputs, needs_labels=settings.model is not None)
factory.build_retriever(task).fit(task.train)
if task.labels:
    pipeline = factory.build_pipeline(task)
    pipeline.fit()
    assert pipeline.predict(task.read_claims(SAMPLE["dev"]))[0].label in task.labels
    assert factory.get_reranker(task) is not None
print(*sys.modules)
"""
EXCLUDED_PREFIXES = (
    *("verifier", "commands", "report", "evaluation", "web", "icl.zero_shot"),
    *("store.runs", "store.inputs", "store.pins", "store.migrations", "store.outputs"),
    *("data.tables", "data.columns", "data.claim_records", "data.corpus_records", "data.documents"),
    *("data.prediction_tables", "data.dataset_formats", "data.articles"),
)


def list_imported_modules(workdir, **settings):
    return subprocess.check_output([sys.executable, "-c", SCRIPT, json.dumps(settings), workdir], text=True).split()


def count_lines(*file_names):
    return sum(len((PACKAGE_DIRECTORY / name).read_text("utf-8").splitlines()) for name in file_names)


def test_pipeline_on_course_files_imports_only_the_notebook_modules(tiny_model, tmp_path):
    settings = {"model": str(tiny_model), "precision": "fp32", "template": "stance", "folds": 3, "epochs": 1}
    modules = list_imported_modules(tmp_path, **settings, passages=1, examples=0, limit=1)
    assert "claimsift.icl.classifier" in modules
    assert [name for name in modules if name.removeprefix("claimsift.").startswith(EXCLUDED_PREFIXES)] == []


def test_build_retriever_with_bm25_does_not_import_torch(tmp_path):
    assert "torch" not in list_imported_modules(tmp_path, reranker="none")


def test_notebook_modules_stay_within_their_line_limits():
    assert count_lines("task.py", "pipeline_factory.py") <= 420
    assert count_lines("records.py") < 420
    assert count_lines("cache_keys.py") < 70


def test_first_stage_key_covers_its_settings_but_not_llm_candidates(tmp_path):
    def get_key(**settings):
        task = load_task(Settings(**settings), INPUTS, needs_labels=False)
        return PipelineFactory(tmp_path).get_first_stage(task)[1].key

    assert get_key(llm_candidates=4) == get_key()
    assert len({get_key(), get_key(width=32), get_key(seed=1), get_key(k1=1), get_key(reranker="none")}) == 5
