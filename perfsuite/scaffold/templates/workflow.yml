name: [[ name ]]

# Never pull_request_target, which would give a fork's code a token that can write.
on:
  pull_request:
  merge_group:
  # These keep the history. They also fill the only cache that every pull request can read.
  push:
    branches: [main, master]
  schedule:
    - cron: "23 3 * * *"

permissions: {}

# A push that was cancelled would leave a gap in the history.
concurrency:
  group: ${{ github.workflow }}-${{ github.event_name == 'push' && github.sha || github.ref }}
  cancel-in-progress: true

env:
  NAME: [[ name ]]
  HISTORY: perfsuite-history # the branch that keeps it

jobs:
  gate:
    # These have another name, so that their results never stand in for a pull request's.
    name: ${{ (github.event_name == 'push' || github.event_name == 'schedule') && 'History' || github.workflow }}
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
      - id: base
        name: Choose the base
        working-directory: .
        env:
          BEFORE: ${{ github.event.merge_group.base_sha || github.event_name == 'push' && github.event.before || '' }}
        run: |
          past="$RUNNER_TEMP/history"
          mkdir -p "$past/$NAME"
          if [ "$GITHUB_EVENT_NAME" = push ] || [ "$GITHUB_EVENT_NAME" = schedule ]; then
            if git cat-file -e "origin/$HISTORY:$NAME" 2>/dev/null; then
              git archive "origin/$HISTORY" "$NAME" | tar -x -C "$past"
            fi
          fi
          if [ "$GITHUB_EVENT_NAME" = schedule ]; then
            # It is the last release, or else where the history starts.
            stored=("$past/$NAME"/*.json)
            BEFORE=$(git describe --tags --abbrev=0 --first-parent --match '*[0-9].[0-9]*' --match 'v[0-9]*' \
              --exclude '*[0-9]*[a-z]*' HEAD^ 2>/dev/null ||
              python3 -I -c 'import json, sys; print(json.load(sys.stdin)["base"]["commit"])' <"${stored[0]}" || true)
          fi
          # A pull request is checked out as merged into its base, so HEAD^ is that base.
          base=$(git rev-parse --quiet --verify "$BEFORE^{commit}" || git rev-parse --verify HEAD^)
          echo "base=$base" >>"$GITHUB_OUTPUT"
      # The only step with a token. None of the pull request's code has run yet.
      - name: Fetch both sides' submodules and LFS files
        working-directory: .
        env:
          TOKEN: ${{ github.token }}
          BASE: ${{ steps.base.outputs.base }}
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
          BASE: ${{ steps.base.outputs.base }}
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
      - name: Look for a creep
        if: ${{ !cancelled() && (github.event_name == 'push' || github.event_name == 'schedule') }}
        run: |
          out="$RUNNER_TEMP/report"
          # A history needs only the ratios, and the samples are most of a file.
          slim='import json, sys; found = json.load(sys.stdin); [case.update(base=None, head=None) for case in found["cases"]]; json.dump(found, sys.stdout)'
          python3 -I -c "$slim" <"$out/comparison.json" >"$out/ratios.json"
          shopt -s nullglob
          status=0
          "$RUNNER_TEMP/perfsuite/bin/perfsuite" history --check "$RUNNER_TEMP/history/$NAME"/*.json "$out/ratios.json" \
            --html "$out/dashboard.html" --markdown "$out/history.md" || status=$?
          cat "$out/history.md" >>"$GITHUB_STEP_SUMMARY"
          exit "$status"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@b7c566a772e6b6bfb58ed0dc250532a479d7789f # v6.0.0
        with:
          name: ${{ env.NAME }}
          path: ${{ runner.temp }}/report
          overwrite: true
      # Pull requests that each saved gigabytes would evict the repository's other caches.
      - if: >-
          ${{ !cancelled() && steps.cache.outputs.cache-primary-key && steps.cache.outputs.cache-hit != 'true'
          && (github.event_name == 'push' || github.event_name == 'schedule' || !steps.cache.outputs.cache-matched-key) }}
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

  # It runs none of the repository's code either, and takes only two files from the job that does.
  record:
    name: Keep the history
    needs: gate
    if: ${{ !cancelled() && (github.event_name == 'push' || github.event_name == 'schedule') }}
    runs-on: ubuntu-latest
    timeout-minutes: 10
    permissions:
      contents: write # for the history's branch
    steps:
      - uses: actions/download-artifact@37930b1c2abaa49bbe596cd826c3c89aef350131 # v7.0.0
        with:
          name: ${{ env.NAME }}
          path: ${{ runner.temp }}/report
      - name: Commit the comparison and the dashboard
        env:
          TOKEN: ${{ github.token }}
        run: |
          out="$RUNNER_TEMP/report"
          [ -s "$out/dashboard.html" ] || { echo "Nothing was compared, so there is nothing to keep."; exit 0; }
          basic=$(printf 'x-access-token:%s' "$TOKEN" | base64 -w0)
          echo "::add-mask::$basic"
          export GIT_CONFIG_COUNT=1
          export GIT_CONFIG_KEY_0="http.$GITHUB_SERVER_URL/.extraheader"
          export GIT_CONFIG_VALUE_0="AUTHORIZATION: basic $basic"
          remote="$GITHUB_SERVER_URL/$GITHUB_REPOSITORY"
          file="$NAME/$(date -u +%Y%m%dT%H%M%S)-$GITHUB_SHA.json"
          # Another push's job may get there first. Nothing is forced, so nothing is ever lost.
          for attempt in 1 2 3 4 5; do
            cd "$(mktemp -d -p "$RUNNER_TEMP")"
            git init --quiet
            if git fetch --quiet --depth 1 "$remote" "refs/heads/$HISTORY"; then git checkout --quiet FETCH_HEAD; fi
            mkdir -p "$NAME"
            cp "$out/ratios.json" "$file"
            cp "$out/dashboard.html" "$NAME/index.html"
            touch .nojekyll
            git add --all
            git -c user.name=perfsuite -c user.email=perfsuite@invalid commit --quiet -m "Compare $GITHUB_SHA"
            if git push --quiet "$remote" "HEAD:refs/heads/$HISTORY"; then exit 0; fi
            sleep "$attempt"
          done
          exit 1
