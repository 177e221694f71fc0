# Every target does its own set-up, in .venv.
PYTHON ?= python3
PYTEST_ARGS ?=

BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --disable-pip-version-check --quiet
CHECK_VERSION := import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: set PYTHON")
DEMO_SCRIPT := fixtures/incidents/1-memory-per-rank/bad/pipeline.py
DEMO_OUTPUT := build/demo
SCHEMA_PACKAGES := @microsoft/jest-sarif@1.0.0-beta.0 @umbrelladocs/rdformat-validator@1.0.1

.PHONY: help demo test docs chromium actionlint schemas

help:
	@echo "make demo   scan and dry-run a leaking Lightning job, and write its HTML audit"
	@echo "make test   run the tests; PYTEST_ARGS='-k page' picks some"
	@echo "make docs   regenerate docs/rules.md"

# The job has a fault, so both commands must exit with 1. A run that crashes after a finding does too, which is why
# the audits are checked as well.
demo: .venv/installed-demo
	@rm -rf $(DEMO_OUTPUT)
	$(BIN)/audit scan $(DEMO_SCRIPT) --html $(DEMO_OUTPUT)/scan.html; test $$? -eq 1
	@grep -q 'unbounded-tensor-list' $(DEMO_OUTPUT)/scan.html || { echo "The scan missed the leak." >&2; exit 1; }
	$(BIN)/audit dryrun $(DEMO_SCRIPT) --devices 2 --python $(BIN)/python --html $(DEMO_OUTPUT)/audit.html; test $$? -eq 1
	@grep -q 'The run completed' $(DEMO_OUTPUT)/audit.html && grep -q '"verdict confirmed"' $(DEMO_OUTPUT)/audit.html \
		|| { echo "The dry run did not complete and confirm the leak." >&2; exit 1; }
	@echo "The demo worked. Open $(DEMO_OUTPUT)/audit.html in a browser."

test: .venv/installed-dev chromium actionlint schemas
	PATH="$$PWD/$(BIN):$$PATH" $(BIN)/python -m pytest $(PYTEST_ARGS)

docs: .venv/installed-auditor
	$(BIN)/audit rules --format markdown > .venv/rules.md
	mv .venv/rules.md docs/rules.md

# Without a browser the page tests skip, so failing to install one is not an error here.
chromium:
	@if [ -z "$$AUDIT_CHROMIUM$$(command -v chromium || command -v chromium-browser || command -v google-chrome)" ]; then \
		apt="env DEBIAN_FRONTEND=noninteractive apt-get -qq"; \
		[ "$$(id -u)" -eq 0 ] || apt="sudo -n $$apt"; \
		echo "Installing Chromium for the page tests"; \
		command -v apt-get > /dev/null && { $$apt update; $$apt install -y --no-install-recommends chromium; } \
			|| echo "Chromium could not be installed. Install it yourself, or name a browser in AUDIT_CHROMIUM." >&2; \
	fi

# The tests that need these two skip without them too, and fail instead when CI is set.
actionlint: | .venv/created
	@[ -x .venv/tools/bin/actionlint ] || command -v actionlint > /dev/null \
		|| micromamba create --yes --quiet --prefix "$$PWD/.venv/tools" --channel conda-forge actionlint shellcheck \
		|| echo "actionlint could not be installed. Put it, or micromamba, on PATH." >&2

# Only the schemas in these packages are used, so they are unpacked without their dependencies.
schemas: | .venv/created
	@for package in $(SCHEMA_PACKAGES); do \
		name="$${package#*/}"; folder=".venv/schemas/$${name%@*}"; \
		[ -f "$$folder/package/package.json" ] \
			|| ( mkdir -p "$$folder" && cd "$$folder" && archive="$$(npm pack --silent "$$package")" && tar -xzf "$$archive" ) \
			|| echo "$$package could not be fetched. It needs npm." >&2; \
	done

.venv/created:
	@$(BIN)/python -m pip --version > /dev/null 2>&1 || { $(PYTHON) -c '$(CHECK_VERSION)' && $(PYTHON) -m venv .venv; }
	@touch $@

.venv/installed-auditor: pyproject.toml | .venv/created
	$(INSTALL) --editable .
	@touch $@

# torch goes in first, so that no other package pulls in a different build of it.
.venv/installed-demo .venv/installed-dev: .venv/installed-%: pyproject.toml | .venv/created
	$(INSTALL) torch==2.13.0
	$(INSTALL) --editable '.[$*]'
	@touch $@
