name: training-auditor
description: Finds the memory and process mistakes that a change brings into PyTorch training code, and reviews it.

inputs:
  paths:
    description: Files and folders to report on, one on each line.
    default: "."
  base:
    description: Report only what is new since the merge base with this commit. Empty reports everything.
    default: ${{ github.event.pull_request.base.sha || github.event.merge_group.base_sha }}
  fail-on:
    description: The lowest severity that fails the job (error, warning, note or never). Empty takes the settings'.
    default: ""
  review:
    description: "`true` comments on the pull request. `false` writes annotations and a job summary, and needs no token."
    default: ${{ github.event_name == 'pull_request' || github.event_name == 'workflow_run' }}
  dry-run:
    description: "`true` also runs the jobs that the settings name, where that is safe. `false` only scans."
    default: "true"
  jobs:
    description: The named jobs to run, one on each line. Empty runs them all.
    default: ""
  audit-file:
    description: A saved audit to publish in place of a scan. Its findings do not fail the job.
    default: ""
  token:
    description: A token that may write to pull requests. Only the step that comments is given it.
    default: ${{ github.token }}

outputs:
  audit-file:
    description: The path of the JSON audit.
    value: ${{ steps.scan.outputs.audit-file }}

# The working folder may hold the change's files. PYTHONSAFEPATH keeps Python from importing any of them.
runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v6
      with:
        python-version: "3.12"
        update-environment: false

    - id: install
      name: Install training-auditor
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
        PYTHONSAFEPATH: "1"
      run: |
        # Python finds libpython by itself only where hosted runners put it. The workflow's own steps are left alone.
        libraries="$(dirname "$(dirname "$PYTHON")")/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
        export LD_LIBRARY_PATH="$libraries"
        folder="$RUNNER_TEMP/training-auditor"
        "$PYTHON" -m venv "$folder/venv"
        "$folder/venv/bin/python" -m pip install --quiet --disable-pip-version-check "$GITHUB_ACTION_PATH"
        printf 'audit=%s\nlibraries=%s\n' "$folder/venv/bin/audit" "$libraries" >> "$GITHUB_OUTPUT"

    - id: jobs
      name: Decide whether the named jobs may run
      if: inputs.audit-file == ''
      shell: bash
      env:
        AUDIT: ${{ steps.install.outputs.audit }}
        LD_LIBRARY_PATH: ${{ steps.install.outputs.libraries }}
        COMMENTS: ${{ inputs.review == 'true' }}
        DRY_RUN: ${{ inputs.dry-run == 'true' }}
        HEAD_REPOSITORY: ${{ github.event.pull_request.head.repo.full_name }}
        JOBS: ${{ inputs.jobs }}
        PYTHONSAFEPATH: "1"
      run: |
        # If the settings are wrong, the scan says so.
        if [ "$DRY_RUN" != true ] || [ -z "$JOBS$("$AUDIT" jobs --root . --names 2> /dev/null)" ]; then exit 0; fi
        decline() {
          echo "::notice::The named jobs are not run, since $1."
          exit 0
        }
        case "$GITHUB_EVENT_NAME" in
          pull_request)
            if [ "$COMMENTS" = true ] && [ "$HEAD_REPOSITORY" != "$GITHUB_REPOSITORY" ]; then
              decline "the change is a fork's, and this workflow comments. Use the pair of workflows for forks"
            fi ;;
          push | merge_group | schedule | workflow_dispatch)
            if [ "$(git rev-parse HEAD)" != "$GITHUB_SHA" ]; then
              decline "the checkout is not the commit that started this workflow"
            fi ;;
          *) decline "a workflow on $GITHUB_EVENT_NAME has this repository's rights, whoever wrote the code" ;;
        esac
        if git config --get-regexp '\.extraheader$' > /dev/null || git config --get-regexp '\.url$' '://[^/]*:[^/]*@' > /dev/null; then
          echo "::error::The named jobs could read the checkout's token: give actions/checkout 'persist-credentials: false'."
          echo "decision=failed" >> "$GITHUB_OUTPUT"
        else
          echo "decision=run" >> "$GITHUB_OUTPUT"
        fi

    - id: scan
      name: Audit
      if: inputs.audit-file == ''
      shell: bash
      env:
        AUDIT: ${{ steps.install.outputs.audit }}
        LD_LIBRARY_PATH: ${{ steps.install.outputs.libraries }}
        BASE: ${{ inputs.base }}
        DECISION: ${{ steps.jobs.outputs.decision }}
        FAIL_ON: ${{ inputs.fail-on }}
        GH_TOKEN: ""
        GITHUB_TOKEN: ""
        HEAD_COMMIT: ${{ github.event.pull_request.head.sha }}
        JOBS: ${{ inputs.jobs }}
        PATHS: ${{ inputs.paths }}
        PYTHONSAFEPATH: "1"
      run: |
        # The default checkout is a merge commit, whose line numbers are not those that comments refer to.
        if [ -n "$HEAD_COMMIT" ] && [ "$(git rev-parse HEAD)" != "$HEAD_COMMIT" ]; then
          echo "::error::Check out the pull request's head: give actions/checkout 'ref: $HEAD_COMMIT' and 'fetch-depth: 0'."
          exit 2
        fi
        file="$RUNNER_TEMP/training-auditor/audit.json"
        arguments=(--root . --format json --output "$file")
        if [ -n "$BASE" ]; then arguments+=("--diff=$BASE"); fi
        if [ -n "$FAIL_ON" ]; then arguments+=("--fail-on=$FAIL_ON"); fi
        paths=()
        while read -r path; do
          if [ -n "$path" ]; then paths+=("$path"); fi
        done <<< "$PATHS"

        dry_run() (
          for path in "${paths[@]:-.}"; do arguments+=("--scan=$path"); done
          while read -r name; do
            if [ -n "$name" ]; then arguments+=("--job=$name"); fi
          done <<< "$JOBS"
          # The jobs get no token of GitHub's, under any name.
          for name in $(compgen -e); do
            if [[ $name == ACTIONS_*_TOKEN || ${!name} =~ (^|[^[:alnum:]])(gh[opsu]|github_pat)_ ]]; then unset "$name"; fi
          done
          # A script must find the modules beside it.
          unset PYTHONSAFEPATH
          exec "$AUDIT" dryrun --html "${file%.json}.html" "${arguments[@]}"
        )

        rm -f "$file"
        status=0
        if [ "$DECISION" = run ]; then dry_run || status=$?; fi
        if [ ! -f "$file" ]; then
          "$AUDIT" scan "${arguments[@]}" -- "${paths[@]}" || status=$?
          # Jobs that should have run and could not fail the step, and the scan is still reviewed.
          if [ -n "$DECISION" ]; then status=2; fi
        fi
        if [ ! -f "$file" ]; then exit 2; fi
        printf 'audit-file=%s\nstatus=%s\n' "$file" "$status" >> "$GITHUB_OUTPUT"

    - name: Review
      if: inputs.review == 'true'
      shell: bash
      env:
        AUDIT: ${{ steps.install.outputs.audit }}
        LD_LIBRARY_PATH: ${{ steps.install.outputs.libraries }}
        FILE: ${{ inputs.audit-file || steps.scan.outputs.audit-file }}
        GITHUB_TOKEN: ${{ inputs.token }}
        PYTHONSAFEPATH: "1"
      run: |
        "$AUDIT" review -- "$FILE"

    - name: Annotate
      if: inputs.review != 'true'
      shell: bash
      env:
        AUDIT: ${{ steps.install.outputs.audit }}
        LD_LIBRARY_PATH: ${{ steps.install.outputs.libraries }}
        FILE: ${{ inputs.audit-file || steps.scan.outputs.audit-file }}
        PYTHONSAFEPATH: "1"
      run: |
        # An audit that failed is still shown in both forms before it fails the step.
        status=0
        "$AUDIT" report --format github --fail-on never -- "$FILE" || status=$?
        "$AUDIT" report --format markdown --fail-on never -- "$FILE" >> "$GITHUB_STEP_SUMMARY" || status=$?
        exit "$status"

    - name: Give the audit's exit status
      if: inputs.audit-file == ''
      shell: bash
      env:
        STATUS: ${{ steps.scan.outputs.status }}
      run: |
        exit "$STATUS"
