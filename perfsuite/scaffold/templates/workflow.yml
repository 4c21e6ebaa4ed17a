name: perfsuite

on: pull_request

permissions:
  contents: read

jobs:
  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    defaults:
      run:
        working-directory: $folder
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
          lfs: true
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      # Also install what your workloads import.
      - run: pip install "perfsuite[onnxruntime] @ $${SOURCE:?set the variable PERFSUITE_SOURCE}"
        env:
          SOURCE: $source
      # HEAD is the pull request merged into its base, so HEAD^ is that base.
      - run: perfsuite compare HEAD^ HEAD --explain --time-budget 45min --markdown "$$GITHUB_STEP_SUMMARY"
