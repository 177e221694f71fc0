# Reviews pull requests from branches of this repository. One from a fork gets annotations and a job summary.
# Copy to .github/workflows/, and replace OWNER/training-auditor@COMMIT.
name: Training audit

on: [pull_request, merge_group]

permissions:
  contents: read
  pull-requests: write

# Two runs at once could both post the same comment.
concurrency:
  group: training-audit-${{ github.event.pull_request.number || github.ref }}

jobs:
  audit:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v5
        with:
          ref: ${{ github.event.pull_request.head.sha || github.sha }}
          fetch-depth: 0
          persist-credentials: false
      # If the settings name jobs, install their packages here, and the action runs them.
      - uses: OWNER/training-auditor@COMMIT
