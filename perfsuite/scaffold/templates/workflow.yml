name: [[ name ]]

# Never pull_request_target, which would give a fork's code a token that can write.
on:
  pull_request:
  merge_group:
  # Every pull request can read the default branch's cache, and no other. So fill it there.
  push:
    branches: [main, master]
    paths: ["**/perfsuite.toml", "**/*.lock", "**/pyproject.toml", "**/requirements*.txt"]

permissions: {}

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

env:
  NAME: [[ name ]]
  # HEAD is the pull request merged into its base, so HEAD^ is that base.
  BASE: ${{ github.event.merge_group.base_sha || 'HEAD^' }}

jobs:
  gate:
    # A push has another name, so that its result never stands in for a pull request's.
    name: ${{ github.event_name == 'push' && 'Fill the cache' || github.workflow }}
    runs-on: ubuntu-latest
    timeout-minutes: 60
    permissions:
      contents: read
    defaults:
      run:
        shell: bash
        working-directory: [[ folder ]]
    steps:
      - uses: actions/checkout@d23441a48e516b6c34aea4fa41551a30e30af803 # v6.1.0
        with:
          fetch-depth: 0
          persist-credentials: false
      # The only step with a token. None of the pull request's code has run yet.
      - name: Fetch both sides' submodules and LFS files
        working-directory: .
        env:
          TOKEN: ${{ github.token }}
        run: |
          basic=$(printf 'x-access-token:%s' "$TOKEN" | base64 -w0)
          echo "::add-mask::$basic"
          export GIT_CONFIG_COUNT=2
          export GIT_CONFIG_KEY_0="http.$GITHUB_SERVER_URL/.extraheader"
          export GIT_CONFIG_VALUE_0="AUTHORIZATION: basic $basic"
          export GIT_CONFIG_KEY_1="url.$GITHUB_SERVER_URL/.insteadOf"
          export GIT_CONFIG_VALUE_1="git@${GITHUB_SERVER_URL#*://}:"
          commits=$(git rev-parse "$BASE" HEAD)
          git lfs install --local
          for commit in $commits; do
            git checkout --quiet --force --detach "$commit"
            git lfs pull
            git submodule sync --quiet --recursive
            git submodule update --init --recursive --force
            git submodule foreach --quiet --recursive 'git lfs install --local && git lfs pull'
          done
          git clean -ffdq # a submodule that only the base has
      # Each adds its library to the search path. The project's comes last, and so is first on PATH.
      - id: perfsuites-python
        uses: actions/setup-python@ece7cb06caefa5fff74198d8649806c4678c61a1 # v6.3.0
        with:
          python-version: "3.13"
      - id: projects-python
        uses: actions/setup-python@ece7cb06caefa5fff74198d8649806c4678c61a1 # v6.3.0
        with:
          python-version: [[ project.python ]]
      - id: cache
        uses: actions/cache/restore@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
        with:
          path: |
            ~/.cache/huggingface
            ~/.cache/perfsuite
            ~/.cache/pip
            ~/.cache/pypoetry
            ~/.cache/uv
          key: ${{ env.NAME }}-${{ hashFiles('**/perfsuite.toml', '**/*.lock', '**/pyproject.toml', '**/requirements*.txt') }}
          restore-keys: ${{ env.NAME }}-
      - name: Install perfsuite, apart from the project
        working-directory: .
        env:
          PYTHON: ${{ steps.perfsuites-python.outputs.python-path }}
          SOURCE: [[ source ]]
        run: |
          "$PYTHON" -m venv "$RUNNER_TEMP/perfsuite"
          "$RUNNER_TEMP/perfsuite/bin/pip" install "$SOURCE"
{% if project.installer != "pip" %}
          "$PYTHON" -m venv "$RUNNER_TEMP/installer"
{% endif %}
{% if project.installer == "uv" %}
          "$RUNNER_TEMP/installer/bin/pip" install uv
{% elif project.installer == "poetry" %}
          "$RUNNER_TEMP/installer/bin/pip" install poetry
{% endif %}
      # Add any extra or group that your workloads import.
      - name: Install the project
        working-directory: [[ project_folder ]]
        env:
          PYTHON: ${{ steps.projects-python.outputs.python-path }}
        run: |
{% if project.installer == "uv" %}
          export UV_PROJECT_ENVIRONMENT="$RUNNER_TEMP/project"
          "$RUNNER_TEMP/installer/bin/uv" sync --python "$PYTHON"
{% else %}
          "$PYTHON" -m venv "$RUNNER_TEMP/project"
{% endif %}
{% if project.installer == "poetry" %}
          export VIRTUAL_ENV="$RUNNER_TEMP/project"
          "$RUNNER_TEMP/installer/bin/poetry" install --no-interaction --no-root
          # Each side imports its own checkout, but some code asks for its package's version.
          "$RUNNER_TEMP/installer/bin/poetry" install --no-interaction --only-root ||
            echo "The project is no package, so only its dependencies are installed."
{% endif %}
{% if project.has_requirements %}
          "$RUNNER_TEMP/project/bin/pip" install -r requirements.txt
{% endif %}
{% if project.is_a_package %}
          "$RUNNER_TEMP/project/bin/pip" install --editable .
{% elif project.lists_dependencies %}
          listing='import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["dependencies"], sep="\n")'
          "$RUNNER_TEMP/perfsuite/bin/python" -I -c "$listing" >"$RUNNER_TEMP/dependencies.txt"
          "$RUNNER_TEMP/project/bin/pip" install -r "$RUNNER_TEMP/dependencies.txt"
{% endif %}
      - name: Compare
        env:
          PERFSUITE_PYTHON: ${{ runner.temp }}/project/bin/python
          PERFSUITE_CACHE_LIMIT: 2GiB
          PERFSUITE_RESULTS_DIR: ${{ runner.temp }}/report
          PERFSUITE: ${{ runner.temp }}/perfsuite/bin/perfsuite
        run: |
          out=$PERFSUITE_RESULTS_DIR
          mkdir -p "$out"
          export -n BASE # What a case reaches is remembered only while its variables stay.
          status=0
          {
            "$PERFSUITE" equip &&
              "$PERFSUITE" compare "$BASE" HEAD --skip-untouched --explain --time-budget 45min \
                --json "$out/comparison.json" --markdown "$out/summary.md" --html "$out/report.html"
          } 2>&1 | tee "$out/log.txt" || status=$?
          if [ -f "$out/summary.md" ]; then
            "$PERFSUITE" report "$out/comparison.json" --annotate | grep '^::' || true
          fi
          exit "$status"
      - name: Write the summary
        if: ${{ !cancelled() }}
        working-directory: .
        run: |
          out="$RUNNER_TEMP/report"
          mkdir -p "$out"
          if [ ! -f "$out/summary.md" ]; then
            printf '### perfsuite: nothing was compared\n\nThe job has the whole log.\n\n' >"$out/summary.md"
            if [ -f "$out/log.txt" ]; then tail -n 30 "$out/log.txt" | sed 's/^/    /' >>"$out/summary.md"; fi
          fi
          cat "$out/summary.md" >>"$GITHUB_STEP_SUMMARY"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@b7c566a772e6b6bfb58ed0dc250532a479d7789f # v6.0.0
        with:
          name: ${{ env.NAME }}
          path: ${{ runner.temp }}/report
          overwrite: true
      # Pull requests that each saved gigabytes would evict the repository's other caches.
      - if: >-
          ${{ !cancelled() && steps.cache.outputs.cache-primary-key && steps.cache.outputs.cache-hit != 'true'
          && (github.event_name == 'push' || !steps.cache.outputs.cache-matched-key) }}
        uses: actions/cache/save@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
        with:
          path: |
            ~/.cache/huggingface
            ~/.cache/perfsuite
            ~/.cache/pip
            ~/.cache/pypoetry
            ~/.cache/uv
          key: ${{ steps.cache.outputs.cache-primary-key }}

  # It runs none of the repository's code. A fork's token cannot comment, so a fork has the summary.
  comment:
    name: Keep the comment up to date
    needs: gate
    if: ${{ !cancelled() && github.event.pull_request.head.repo.full_name == github.repository }}
    runs-on: ubuntu-latest
    timeout-minutes: 5
    permissions:
      pull-requests: write # for the comment
    steps:
      - uses: actions/download-artifact@37930b1c2abaa49bbe596cd826c3c89aef350131 # v7.0.0
        with:
          name: ${{ env.NAME }}
      - name: Comment
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
        run: |
          export MARK="<!-- workflow $NAME -->"
          link="$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/actions/runs/$GITHUB_RUN_ID"
          body="$RUNNER_TEMP/comment.md"
          { echo "$MARK"; cat summary.md; printf '\n[The full report](%s)\n' "$link"; } >"$body"
          issues="repos/$GITHUB_REPOSITORY/issues"
          ours='.[] | select(.user.type == "Bot" and (.body | startswith(env.MARK))) | .id'
          comment=$(gh api --paginate "$issues/$NUMBER/comments" --jq "$ours" | tail -n 1)
          if [ -n "$comment" ]; then
            gh api --silent -X PATCH "$issues/comments/$comment" -F "body=@$body"
          else
            gh api --silent "$issues/$NUMBER/comments" -F "body=@$body"
          fi
