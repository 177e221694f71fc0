# Posts the audit that audit-fork-scan.yml saved. It takes effect once it is on the default branch.
# This job can write, so it must never check out, install or run the pull request's code.
name: Training audit review

on:
  workflow_run:
    workflows: [Training audit scan]
    types: [completed]

permissions:
  actions: read
  contents: read
  pull-requests: write

# Two runs at once could both post the same comment.
concurrency:
  group: training-audit-${{ github.event.workflow_run.head_repository.id }}-${{ github.event.workflow_run.head_branch }}

jobs:
  review:
    if: >-
      github.event.workflow_run.event == 'pull_request' &&
      (github.event.workflow_run.conclusion == 'success' || github.event.workflow_run.conclusion == 'failure')
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      # The fork decides what the artifact holds, so it gets a folder of its own.
      - uses: actions/download-artifact@v5
        with:
          name: training-audit
          path: ${{ runner.temp }}/untrusted
          run-id: ${{ github.event.workflow_run.id }}
          github-token: ${{ github.token }}
      - uses: OWNER/training-auditor@COMMIT
        with:
          audit-file: ${{ runner.temp }}/untrusted/audit.json
