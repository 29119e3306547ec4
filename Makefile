PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

# With an NVIDIA driver, install the newest CUDA build of JAX that it can run. CUDA 13 needs driver 580
# and compute capability 7.5.
CUDA ?= $(shell nvidia-smi --query-gpu=driver_version,compute_cap --format=csv,noheader 2>/dev/null | \
	awk -F, 'NR == 1 && $$1 + 0 > 0 { print ($$1 + 0 >= 580 && $$2 + 0 >= 7.5) ? "cuda13" : "cuda12" }')
comma = ,
EXTRAS = test,lint,docs$(if $(CUDA),$(comma)$(CUDA))

.PHONY: demo test thorough lint docs benchmark gpu-report peers

demo: $(VENV)/installed
	$(BIN)/python -m sparsejax.demo

test: $(VENV)/installed
	$(BIN)/python -m pytest -q -n auto --maxprocesses 4 --dist loadfile

thorough: $(VENV)/installed
	$(BIN)/python -m pytest -q -n auto --maxprocesses 4 --dist loadfile -m thorough

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(VENV)/installed
	$(BIN)/sphinx-build --quiet --fail-on-warning --conf-dir docs . build/site

benchmark: $(VENV)/installed
	$(BIN)/python -m benchmarks $(SUITES) $(if $(DATA),--data $(DATA))

gpu-report: $(VENV)/installed
	$(BIN)/python -m benchmarks.gpu_report

# The tools that the benchmarks compare with. adelie needs NumPy 1, and glmnet, susieR and BGLR need R and so micromamba.
peers: $(VENV)/installed
	$(BIN)/pip install --quiet celer abess condat-tv numpyro pylops skglm
	$(PYTHON) -m venv .peers/adelie
	.peers/adelie/bin/pip install --quiet adelie==1.1.52 "numpy<2"
	$(PYTHON) -m venv .peers/viprs
	.peers/viprs/bin/pip install --quiet viprs
	$(PYTHON) -m venv .peers/knockpy
	.peers/knockpy/bin/pip install --quiet knockpy
	$(PYTHON) -m venv .peers/glum
	.peers/glum/bin/pip install --quiet glum
	$(PYTHON) -m venv .peers/hidimstat
	.peers/hidimstat/bin/pip install --quiet hidimstat packaging
	micromamba create --yes --quiet --prefix $(CURDIR)/.peers/r --channel conda-forge r-glmnet r-susier r-bglr

# PINS="jax==0.10.0 pandas==2.2.*" chooses versions.
$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable ".[$(EXTRAS)]" $(foreach pin,$(PINS),"$(pin)")
	touch $@
