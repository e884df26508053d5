name: tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  tests:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      # On Linux this also fetches lavapipe.
      - name: Self-test
        run: python3 studio.py doctor --selftest
      - name: Tests, lint and types
        if: ${{ !cancelled() }}
        run: bash .ci/run
