name: GPU

# Never pull_request: a fork could edit this file, and so run its code on the runner. Only people
# who can write to this repository cause these events.
on:
  push:
    branches: ["**"]
  merge_group:
  workflow_dispatch:
  schedule:
    - cron: "17 2 * * *"

permissions: {}

# Every push to the default branch has a group of its own, so that none goes ungated.
concurrency:
  group: gpu-${{ github.event_name }}-${{ github.ref_name == github.event.repository.default_branch && github.sha || github.ref }}
  cancel-in-progress: ${{ github.event_name == 'push' }}

env:
  # Outside the checkout, which each job cleans.
  GPU_VENV: ../perfsuite-venv

jobs:
  gate:
    name: Correctness and the gate
    if: github.event_name != 'schedule' && vars.GPU_RUNNERS == 'true'
    # A runner takes one job at a time. Register one for each GPU, with CUDA_VISIBLE_DEVICES set.
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 1440
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
          persist-credentials: false
      - run: make test-gpu
      - name: Correctness
        run: '"$GPU_VENV/bin/pytest" -m correctness --perf-matrix gpu/perfsuite.toml'
      - name: Gate
        if: ${{ !cancelled() }}
        uses: ./  # zizmor: ignore[self-repository] actionlint rejects the newer form
        with:
          python: ../perfsuite-venv/bin/python
          extras: none
          matrix: gpu/perfsuite.toml
          arguments: --explain --time-budget 6h
      - name: asv continuous
        if: ${{ !cancelled() }}
        env:
          DEFAULT_BRANCH: ${{ github.event.repository.default_branch }}
          BEFORE: ${{ github.event.before }}
        run: |
          base=$(git merge-base "origin/$DEFAULT_BRANCH" HEAD)
          if [ "$base" = "$(git rev-parse HEAD)" ]; then
            base=$(git rev-parse --verify --quiet "${BEFORE:-HEAD^}^{commit}" || echo HEAD^)
          fi
          "$GPU_VENV/bin/asv" continuous --config gpu/asv.conf.json --bench detr "$base" HEAD

  comment:
    name: Keep the pull request's comment up to date
    needs: gate
    if: ${{ !cancelled() && needs.gate.result != 'skipped' && github.event_name == 'push' }}
    runs-on: ubuntu-latest
    timeout-minutes: 5
    permissions:
      pull-requests: write  # for the comment, and never on the self-hosted runner
    steps:
      - uses: actions/download-artifact@v5
        with:
          name: perfsuite
      - env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
          BRANCH: ${{ github.ref_name }}
        run: |
          own='map(select(.isCrossRepository | not))[0].number // empty'
          number=$(gh pr list --head "$BRANCH" --json number,isCrossRepository --jq "$own")
          [ -n "$number" ] || exit 0
          ours='.[] | select(.user.type == "Bot" and (.body | startswith("<!-- perfsuite"))) | .id'
          comment=$(gh api --paginate "repos/$GH_REPO/issues/$number/comments" --jq "$ours" | tail -n 1)
          if [ -n "$comment" ]; then
            gh api --silent -X PATCH "repos/$GH_REPO/issues/comments/$comment" -F body=@summary.md
          else
            gh api --silent "repos/$GH_REPO/issues/$number/comments" -F body=@summary.md
          fi

  history:
    name: Nightly history
    if: github.event_name == 'schedule' && vars.GPU_RUNNERS == 'true'
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 1440
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
          persist-credentials: false
      - run: make install-gpu
      - name: Measure
        run: |
          kept="$HOME/perfsuite-history"
          mkdir -p "$kept/asv" gpu/.asv
          ln -s "$kept/asv" gpu/.asv/results
          export PERFSUITE_RESULTS_DIR="$kept/runs"
          status=0
          "$GPU_VENV/bin/perfsuite" run --matrix gpu/perfsuite.toml || status=$?
          "$GPU_VENV/bin/asv" run --config gpu/asv.conf.json --skip-existing-commits 'HEAD^!' || status=$?
          "$GPU_VENV/bin/asv" publish --config gpu/asv.conf.json
          "$GPU_VENV/bin/perfsuite" history --matrix gpu/perfsuite.toml \
            --html gpu/.asv/html/perfsuite.html --markdown "$GITHUB_STEP_SUMMARY"
          exit "$status"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: history
          path: gpu/.asv/html
          include-hidden-files: true
