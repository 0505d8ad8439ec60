"""Use only the course's file formats, then print the paths of the imported data modules. Usage: OUTPUT_PATH"""

import sys
from pathlib import Path

from claimsift.data.bundled import SAMPLE
from claimsift.data.claims import detect_layout, read_claims
from claimsift.data.corpus import list_corpus_files, list_skipped_files, read_corpus
from claimsift.data.fetch import fetch_course_files
from claimsift.data.predictions import check_output_path, write_predictions
from claimsift.records import Prediction

output_path = Path(sys.argv[1])
fetch_course_files(output_path.parent, {})
list_corpus_files(SAMPLE["evidence"])
list_skipped_files(SAMPLE["evidence"])
read_corpus(SAMPLE["evidence"])
read_claims(SAMPLE["train"])
predictions = [Prediction(claim.id, claim.text) for claim in read_claims(SAMPLE["test"])]
check_output_path(output_path, SAMPLE.values())
write_predictions(output_path, predictions, detect_layout(SAMPLE["test"]))
for name, module in sys.modules.items():
    if name.startswith("claimsift.data"):
        print(module.__file__)
