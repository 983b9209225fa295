name: Set up stackbuild
description: Installs the stackbuild that this action came with, and makes `python -m publishing` available.

inputs:
  sandbox:
    description: Whether the job runs a stack.
    default: "false"

runs:
  using: composite
  steps:
    - uses: actions/setup-python@v7
      with:
        python-version: "3.13"
    - id: install
      shell: bash
      # A self-hosted runner keeps its Python from job to job, and empties RUNNER_TEMP.
      run: |
        python -m venv "$RUNNER_TEMP/venv"
        "$RUNNER_TEMP/venv/bin/pip" install --quiet "$GITHUB_ACTION_PATH/../../.."
        echo "$RUNNER_TEMP/venv/bin" >> "$GITHUB_PATH"
    - shell: bash
      run: |
        {
          echo "PYTHONPATH=$GITHUB_ACTION_PATH/../.."
          echo "PYTHONSAFEPATH=1" # The caller's own folders must not hide ours.
          echo "STACKBUILD_HOME=$RUNNER_TEMP/store"
        } >> "$GITHUB_ENV"
    - name: Allow user namespaces to bubblewrap alone, for the sandbox
      if: inputs.sandbox == 'true' && runner.environment == 'github-hosted'
      shell: bash
      run: |
        sudo apt-get update -q
        sudo apt-get install -qy bubblewrap
        echo 'abi <abi/4.0>, profile bwrap /usr/bin/bwrap flags=(unconfined) { userns, }' |
          sudo apparmor_parser -r
