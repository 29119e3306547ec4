name: test

on: [push, pull_request]

jobs:
  test:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        include:
          - { python: "3.11", pins: "jax==0.10.0 numpy==2.0.* pandas==2.2.* scikit-learn==1.6.* scipy==1.14.*" } # The oldest.
          - { python: "3.13", pins: "" } # The newest.
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: sudo apt-get update && sudo apt-get install -y plink2
      - run: make test thorough PINS="${{ matrix.pins }}"

  accelerator: # Compiles for an H100. It needs CUDA's libraries, which are 6 GB, and no GPU.
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: make benchmark CUDA=cuda12 SUITES=accelerator
        env:
          JAX_PLATFORMS: cpu

  lint-and-wheel:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make lint
      - run: pip wheel --no-deps --wheel-dir dist . && pip install dist/*.whl
      - run: python -m sparsejax.demo
        working-directory: ${{ runner.temp }}
