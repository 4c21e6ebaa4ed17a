name: perfsuite
description: Fails the job if inference got slower, bigger or wrong. Check out with fetch-depth 0 first.

inputs:
  base:
    description: The branch or commit whose merge base with HEAD is compared.
    default: ${{ github.event.merge_group.base_sha || format('origin/{0}', github.base_ref || github.event.repository.default_branch) }}
  matrix:
    description: The matrix file.
    default: perfsuite.toml
  python:
    description: The interpreter that has your project's packages.
    default: python
  extras:
    description: >-
      perfsuite's extras, of which that interpreter gets the packages that it lacks. perfsuite
      itself gets an environment of its own. With "none", that interpreter must have perfsuite.
    default: onnxruntime
  arguments:
    description: More arguments for `perfsuite compare`, split at spaces and line ends.
    default: --explain
  skip-untouched:
    description: Do not time the cases that the change cannot reach. Pass "false" to time them all.
    default: "true"
  artifact:
    description: The name of the uploaded report.
    default: perfsuite

runs:
  using: composite
  steps:
    - id: perfsuites-python
      if: inputs.extras != 'none'
      uses: actions/setup-python@v6
      with:
        python-version: "3.13"
        update-environment: false
    - name: Install
      if: inputs.extras != 'none'
      shell: bash
      env:
        OWN_PYTHON: ${{ steps.perfsuites-python.outputs.python-path }}
        PERFSUITE_PYTHON: ${{ inputs.python }}
        EXTRAS: ${{ inputs.extras }}
        VENV: ${{ runner.temp }}/perfsuite-venv
      run: |
        # Outside a hosted runner, that Python finds its own library only in this way.
        export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}${OWN_PYTHON%/bin/*}/lib"
        "$OWN_PYTHON" -m venv "$VENV"
        "$VENV/bin/pip" install "$GITHUB_ACTION_PATH"
        # After its own packages, it sees the project's, for their plug-ins.
        theirs='import site; print("import site", *(f"site.addsitedir({p!r})" for p in site.getsitepackages()), sep="; ")'
        ours=$("$VENV/bin/python" -c 'import site; print(site.getsitepackages()[0])')
        "$PERFSUITE_PYTHON" -c "$theirs" >"$ours/project.pth"
        "$VENV/bin/perfsuite" equip "$EXTRAS"
    - name: Compare
      shell: bash
      env:
        OWN_PYTHON: ${{ steps.perfsuites-python.outputs.python-path }}
        PERFSUITE_PYTHON: ${{ inputs.python }}
        EXTRAS: ${{ inputs.extras }}
        BASE: ${{ inputs.base }}
        BEFORE: ${{ github.event.before }}
        MATRIX: ${{ inputs.matrix }}
        ARGUMENTS: ${{ inputs.arguments }}
        SKIP_UNTOUCHED: ${{ inputs.skip-untouched }}
        VENV: ${{ runner.temp }}/perfsuite-venv
        OUT: ${{ runner.temp }}/perfsuite
      run: |
        python="$VENV/bin/python"
        if [ "$EXTRAS" = none ]; then
          python=$PERFSUITE_PYTHON
        else
          export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}${OWN_PYTHON%/bin/*}/lib"
        fi
        read -rd '' -a more <<<"$ARGUMENTS" || true
        if [ "$SKIP_UNTOUCHED" = true ]; then more+=(--skip-untouched); fi
        export -n BASE BEFORE # What a case reaches is remembered only while its variables stay.
        base=$(git merge-base -- "$BASE" HEAD || echo "$BASE")
        # On the base branch itself, the merge base is HEAD, so take what the push started from.
        if [ "$base" = "$(git rev-parse HEAD)" ]; then
          base=$(git rev-parse --verify --quiet "${BEFORE:-HEAD^}^{commit}" || echo HEAD^)
        fi
        rm -rf "$OUT"
        mkdir -p "$OUT"
        status=0
        PERFSUITE_RESULTS_DIR="$OUT" "$python" -m perfsuite compare "$base" HEAD --matrix "$MATRIX" \
          --json "$OUT/comparison.json" "${more[@]}" 2>&1 | tee "$OUT/log.txt" || status=$?
        if [ "$status" = 2 ] || ! "$python" -m perfsuite report "$OUT/comparison.json" --annotate \
          --markdown "$OUT/summary.md" --html "$OUT/report.html"; then
          printf '<!-- perfsuite -->\n\n### perfsuite: nothing was compared\n\n' >"$OUT/summary.md"
          tail -n 30 "$OUT/log.txt" | sed 's/^/    /' >>"$OUT/summary.md"
        fi
        cat "$OUT/summary.md" >>"$GITHUB_STEP_SUMMARY"
        exit "$status"
    - name: Upload the report
      if: ${{ !cancelled() }}
      uses: actions/upload-artifact@v4
      with:
        name: ${{ inputs.artifact }}
        path: ${{ runner.temp }}/perfsuite
        if-no-files-found: ignore
