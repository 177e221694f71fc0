# Scans pull requests, those from forks too, without write access. audit-fork-review.yml posts the result.
# Copy both to .github/workflows/, and replace OWNER/training-auditor@COMMIT.
name: Training audit scan

on: [pull_request, merge_group]

permissions:
  contents: read

jobs:
  scan:
    runs-on: [self-hosted, linux]
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v5
        with:
          ref: ${{ github.event.pull_request.head.sha || github.sha }}
          fetch-depth: 0
          persist-credentials: false
      # If the settings name jobs, install their packages here, and the action runs them.
      - uses: OWNER/training-auditor@COMMIT
        with:
          review: false
      # Findings fail the step above, and that is when the audit is needed most.
      - if: ${{ !cancelled() }}
        # Later versions refuse to run on Enterprise Server.
        uses: actions/upload-artifact@v3-node20
        with:
          name: training-audit
          path: ${{ runner.temp }}/training-auditor/audit.json
          if-no-files-found: error
          retention-days: 1
