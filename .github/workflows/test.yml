name: test

on: [push, pull_request]

jobs:
  test:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        include:
          - { python: "3.11", jax: "jax==0.10.*" }
          - { python: "3.12", jax: "jax==0.11.*" }
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: make test thorough JAX="${{ matrix.jax }}"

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
