name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

jobs:
  lint:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: make --keep-going lint docs

  test:
    name: ${{ matrix.os }}, Python ${{ matrix.python }}${{ matrix.lowest && ', lowest versions' || '' }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        include:
          - {os: ubuntu-latest, python: "3.11", lowest: true}
          - {os: ubuntu-latest, python: "3.11"}
          - {os: ubuntu-latest, python: "3.12"}
          - {os: ubuntu-latest, python: "3.13"}
          - {os: ubuntu-latest, python: "3.14"}
          - {os: macos-latest, python: "3.13"}
          - {os: windows-latest, python: "3.13"}
    steps:
      - name: Keep line endings, which some tests depend on
        run: git config --global core.autocrlf false
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
          cache: pip
      - if: ${{ !matrix.lowest }}
        run: python -m pip install --editable ".[dev]"
      - if: ${{ matrix.lowest }}
        run: python .ci/lowest.py > lowest.txt && python -m pip install --editable . --requirement lowest.txt
      # JupyterLab 4 cannot draw the widgets of ipywidgets 7.
      - run: python -m pytest --numprocesses=logical ${{ matrix.lowest && '--ignore=tests/notebook/test_lab.py' || '' }}
