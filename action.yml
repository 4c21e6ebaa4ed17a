name: perfsuite
description: Fails the job if inference got slower, bigger or wrong. Check out with fetch-depth 0 first.

inputs:
  base:
    description: The branch or commit whose merge base with HEAD is compared.
    default: origin/${{ github.base_ref || github.event.repository.default_branch }}
  matrix:
    description: The matrix file.
    default: perfsuite.toml
  python:
    description: The interpreter that has your project's packages.
    default: python
  extras:
    description: perfsuite's extras to install. With "none", nothing is installed.
    default: onnxruntime
  arguments:
    description: More arguments for `perfsuite compare`, split at spaces.
    default: --explain
  artifact:
    description: The name of the uploaded report.
    default: perfsuite

runs:
  using: composite
  steps:
    - name: Install
      if: inputs.extras != 'none'
      shell: bash
      env:
        PYTHON: ${{ inputs.python }}
        EXTRAS: ${{ inputs.extras }}
      run: '"$PYTHON" -m pip install "${GITHUB_ACTION_PATH}[${EXTRAS}]"'
    - name: Compare
      shell: bash
      env:
        PYTHON: ${{ inputs.python }}
        BASE: ${{ inputs.base }}
        MATRIX: ${{ inputs.matrix }}
        ARGUMENTS: ${{ inputs.arguments }}
        OUT: ${{ runner.temp }}/perfsuite
      run: |
        read -ra more <<<"$ARGUMENTS"
        # On the base branch itself, the merge base is HEAD, so take the commit before.
        base=$(git merge-base -- "$BASE" HEAD || echo "$BASE")
        if [ "$base" = "$(git rev-parse HEAD)" ]; then base=HEAD^; fi
        status=0
        PERFSUITE_RESULTS_DIR="$OUT" "$PYTHON" -m perfsuite compare "$base" HEAD \
          --matrix "$MATRIX" --json "$OUT/comparison.json" "${more[@]}" || status=$?
        if [ "$status" != 2 ]; then
          "$PYTHON" -m perfsuite report "$OUT/comparison.json" --annotate \
            --markdown "$OUT/summary.md" --html "$OUT/report.html"
          cat "$OUT/summary.md" >>"$GITHUB_STEP_SUMMARY"
        fi
        exit "$status"
    - name: Upload the report
      if: ${{ !cancelled() }}
      uses: actions/upload-artifact@v4
      with:
        name: ${{ inputs.artifact }}
        path: ${{ runner.temp }}/perfsuite
        if-no-files-found: ignore
