name: exhaustive

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  exhaustive:
    runs-on: ubuntu-latest
    timeout-minutes: 240
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: The slow tests too, and with lavapipe's optimiser on
        run: GALLIVM_PERF= python3 studio.py test -m "not (torch or ray or browser)"
