# Tests stackbuild on real Windows and WSL 2. The runner has no GPU, so it uses a CPU stack.
name: windows

on:
  push:
    branches: [main]
  schedule:
    - cron: "23 4 * * 1" # The runner's image brings new WSL versions.
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  STACK: tf-2.8-cpu
  # If the repository has no such variable, Debian's snapshot service is used, as on a laptop.
  STACKBUILD_DEBIAN_MIRROR: ${{ vars.STACKBUILD_DEBIAN_MIRROR }}
  MANIFEST: '.layout + "/blobs/" + (.digest | sub(":"; "/"))'

jobs:
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    outputs:
      layers: ${{ steps.build.outputs.layers }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.13"
      - run: python -m pip install --quiet .
      - id: build
        run: |
          manifest=$(stackbuild build "$STACK" --no-test --json | jq -j "$MANIFEST")
          layers=$(jq -c '[.layers[].digest]' "$manifest")
          echo "layers=$layers" >> "$GITHUB_OUTPUT"

  windows:
    needs: linux
    runs-on: windows-2025
    timeout-minutes: 60
    env:
      WORK: C:\my work
      MSYS_NO_PATHCONV: "1" # Git's bash would turn a distro's paths into Windows' own.
      WSL_UTF8: "1"
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.13"
      - name: Install stackbuild as the guide does
        run: |
          python -m pip install --quiet uv
          uv tool install --managed-python --python 3.13 .
          uv tool dir --bin >> "$GITHUB_PATH"
          mkdir "$WORK"
          wsl --version

      - name: Build, and check that the layers match Linux's apart from bytecode
        env:
          LINUX: ${{ needs.linux.outputs.layers }}
        run: |
          manifest=$(stackbuild build "$STACK" --no-test --json | jq -j "$MANIFEST")
          jq -e --argjson linux "$LINUX" '[.layers[].digest] - $linux | debug == []' "$manifest"

      - name: Lock a recipe, and install it as a distro
        working-directory: ${{ env.WORK }}
        run: |
          echo "extends: $STACK" > course.yaml
          stackbuild lock course.yaml
          stackbuild wsl install course.yaml --location "$WORK\\distros\\course"
          stackbuild wsl list --json | jq -e 'map(.name) == ["course"]'
          wsl -d course -e python -c 'import tensorflow'
          stackbuild test course --runtime wsl

      - name: Run a script in a Windows folder with a Chinese name
        working-directory: ${{ env.WORK }}
        run: |
          mkdir 作业 && cd 作业
          echo 'import sys; open("result.txt", "w").write(sys.argv[1])' > train.py
          stackbuild run course --runtime wsl -- python train.py "it's 你好"
          test "$(cat result.txt)" = "it's 你好"

      - name: Update the distro, and keep the user's files
        working-directory: ${{ env.WORK }}
        run: |
          wsl -d course --cd '~' -e touch notes.txt
          echo 'pip: [tabulate]' >> course.yaml
          stackbuild wsl update course.yaml --json | tee update.json
          jq -e .changed update.json
          wsl -d course -e python -c 'import tabulate'
          wsl -d course --cd '~' -e test -f notes.txt

      - name: Remove it, but only with consent
        run: |
          (stackbuild wsl remove course --json || true) | jq -e '.error.code == "needs-consent"'
          stackbuild wsl remove course --yes
          stackbuild wsl list --all --json | jq -e '. == []'

      - name: Export a distro file, and render the setup scripts
        working-directory: ${{ env.WORK }}
        run: |
          stackbuild render "$STACK" -o setup
          stackbuild export "$STACK" --format wsl -o "setup/$STACK.wsl"
      - name: Install that file under Windows PowerShell 5.1
        working-directory: ${{ env.WORK }}
        run: powershell -ExecutionPolicy Bypass -File setup/setup-wsl.ps1 -Name from-file
      - name: Run setup-wsl.sh through it, in that Debian distro
        working-directory: ${{ env.WORK }}
        run: powershell -ExecutionPolicy Bypass -File setup/setup-wsl.ps1 -Distro from-file
