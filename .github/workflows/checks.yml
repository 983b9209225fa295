name: checks

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    strategy:
      matrix:
        python: ["3.10", "3.13"]
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: ${{ matrix.python }}
      - name: Allow user namespaces to the two programs that the tests use
        run: |
          for name in bwrap unshare; do
            echo "abi <abi/4.0>, profile $name /usr/bin/$name flags=(unconfined) { userns, }" |
              sudo apparmor_parser -r
          done
      - run: .ci/run

  # Tests that need Linux skip themselves. windows.yml covers what only a real WSL can.
  other-systems:
    runs-on: ${{ matrix.system }}
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        system: [windows-2025, macos-15]
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.13"
      - run: python -m pip install --quiet "pip>=25.1"
      - run: python -m pip install --quiet --editable . --group dev
      - run: python -m pytest --durations=10
