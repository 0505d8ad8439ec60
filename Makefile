PYTHON ?= python3
VENV ?= .venv
TEAM ?= team
NOTEBOOK ?= dist/claimsift.ipynb
DATA = data
BIN = $(VENV)/bin

.PHONY: install demo test lint candidates-table notebook colab submission gpu-check

install: $(VENV)/.installed

$(VENV)/.installed: requirements.txt pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet -r requirements.txt
	$(BIN)/pip install --quiet --no-deps -e .
	touch $@

demo: install
	$(BIN)/claimsift demo

test: install
	tools/ensure_programs.sh $(BIN)
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy src
	$(BIN)/lint-imports --no-cache

candidates-table:
	$(PYTHON) tools/candidates_table.py

notebook: install candidates-table
	PATH="$(abspath $(BIN)):$$PATH" python tools/execute_notebook.py notebook.ipynb DATA=sample

colab:
	$(PYTHON) tools/colab.py --data "$(DATA)"

gpu-check: install
	HF_HUB_OFFLINE=1 $(BIN)/python -m benchmarks.gpu_check

submission:
	$(PYTHON) tools/submission.py "$(TEAM)" --notebook "$(NOTEBOOK)"
