PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
TOOLS := .tools
TOOL_PACKAGES := bubblewrap etcd kubernetes-client=1.34 kubernetes-server=1.34 kustomize minio-server
QUICK_TESTS := tests/test_api.py tests/test_layers.py tests/test_options.py tests/kernels tests/result

.PHONY: demo test test-quick test-versions test-deploy lint docs

demo: $(VENV)/.installed
	$(BIN)/kdask demo

test: $(VENV)/.installed
	$(BIN)/pytest --numprocesses 2 --dist loadfile

test-quick: $(VENV)/.installed
	$(BIN)/pytest --numprocesses 2 --dist loadfile $(QUICK_TESTS)

test-versions: $(VENV)/.installed
	$(BIN)/pip install --quiet uv
	.ci/versions lowest
	.ci/versions newest

test-deploy: $(VENV)/.installed $(TOOLS)/.installed
	$(BIN)/pytest -m deploy

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(VENV)/.installed
	$(BIN)/sphinx-build --fail-on-warning --fresh-env --quiet docs build/docs

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable ".[test,lint,docs]"
	touch $@

$(TOOLS)/.installed: Makefile
	@command -v micromamba >/dev/null || { \
		echo "make test-deploy needs micromamba on PATH, to install MinIO and Kubernetes." >&2; \
		exit 1; }
	rm -rf $(TOOLS)
	micromamba create --quiet --yes --prefix "$(CURDIR)/$(TOOLS)" --channel conda-forge $(TOOL_PACKAGES)
	touch $@
