# Reviews merge requests. Add this job to .gitlab-ci.yml, and replace the address in AUDITOR_SOURCE.
# Comments need a variable GITLAB_TOKEN: an access token with the `api` scope. Mask it, and clear "Protect variable",
# since a protected one is withheld from merge request pipelines. Without it, as in a fork's pipeline, the findings
# appear in the log and in the Code Quality report.
# If the settings name jobs, they are run too, so choose an image that has their packages.
training-audit:
  image: python:3.12
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
    # Code Quality shows how a report differs from that of the target branch, and nothing if that has none.
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  # Two jobs at once could both post the same comment.
  resource_group: training-audit-$CI_MERGE_REQUEST_IID
  # The project's own before_script and cache could run the change's code next to the token.
  inherit:
    default: false
  needs: []
  variables:
    AUDITOR_SOURCE: git+https://example.com/OWNER/training-auditor.git@COMMIT
    GIT_DEPTH: "0"
    # Keeps Python from importing the change's files.
    PYTHONSAFEPATH: "1"
  before_script:
    - python -m pip install --quiet "$AUDITOR_SOURCE"
  script:
    # A merged-results pipeline starts on a merge commit, and comments refer to the lines of the head.
    - git checkout --quiet --detach "${CI_MERGE_REQUEST_SOURCE_BRANCH_SHA:-$CI_COMMIT_SHA}"
    - rm -f audit.json gl-code-quality-report.json
    # The report holds every finding, or GitLab would show the old ones as fixed. Status 3 is an incomplete audit.
    - audit scan --root . --fail-on never --format gitlab --output gl-code-quality-report.json || [ $? -eq 3 ]
    - if [ -z "${CI_MERGE_REQUEST_IID:-}" ]; then exit 0; fi
    - status=0
    - set -- --root . --diff "$CI_MERGE_REQUEST_DIFF_BASE_SHA" --format json --output audit.json
    # A fork's code is run only in the fork's own pipeline, and the jobs do not get the token.
    - |
      jobs=""
      if [ "${CI_MERGE_REQUEST_SOURCE_PROJECT_ID:-fork}" = "${CI_PROJECT_ID:-}" ]; then jobs="$(audit jobs --root . --names)"; fi
      if [ -n "$jobs" ]; then env -u GITLAB_TOKEN -u PYTHONSAFEPATH audit dryrun --scan . "$@" || status=$?; fi
      if [ ! -f audit.json ]; then
        audit scan "$@" || status=$?
        if [ -n "$jobs" ]; then status=2; fi
      fi
    - audit report audit.json --fail-on never || [ $? -eq 3 ]
    - if [ -n "${GITLAB_TOKEN:-}" ]; then audit review audit.json; else echo "GITLAB_TOKEN is unset or protected."; fi
    - exit "$status"
  artifacts:
    when: always
    paths: [audit.json]
    reports:
      codequality: gl-code-quality-report.json
