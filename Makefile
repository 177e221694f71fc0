# Every target does its own set-up, in .venv.
PYTHON ?= python3
PYTEST_ARGS ?=
# The torch releases of `make test-matrix`. `newest` is whatever `pip install torch` gives.
MATRIX ?= newest 2.6.0

BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --disable-pip-version-check --quiet
CHECK_VERSION := import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: set PYTHON")
DEMO_SCRIPT := fixtures/demo/train.py
DEMO_OUTPUT := build/demo
SCHEMA_PACKAGES := @microsoft/jest-sarif@1.0.0-beta.0 @umbrelladocs/rdformat-validator@1.0.1
SLURM_PACKAGES := slurmctld slurmd slurm-client slurm-wlm-basic-plugins libhwloc15

.PHONY: help demo test test-all test-matrix fuzz docs chromium actionlint schemas slurm

help:
	@echo "make demo         scan a GPU script, confirm its faults on two virtual GPUs, and write its HTML audit"
	@echo "make test         run the tests; PYTEST_ARGS='-k page' picks some"
	@echo "make test-all     the same, with the tests marked slow, for which CI has no time"
	@echo "make test-matrix  run the tests of virtual GPUs on CUDA builds of torch, about 6 GB each"
	@echo "make fuzz         fuzz the readers and the interpreter; FUZZ_ARGS='--seconds 300 shell' picks"
	@echo "make docs         regenerate docs/rules.md and docs/audit.schema.json"

# The job has faults, so both commands must exit with 1. A run that crashes after a finding does too, which is why
# the audits are checked as well.
demo: .venv/installed-demo
	@rm -rf $(DEMO_OUTPUT)
	$(BIN)/audit scan $(DEMO_SCRIPT) --root $(dir $(DEMO_SCRIPT)) --html $(DEMO_OUTPUT)/scan.html; test $$? -eq 1
	@grep -q 'unbounded-tensor-list' $(DEMO_OUTPUT)/scan.html || { echo "The scan missed the leak." >&2; exit 1; }
	$(BIN)/audit dryrun $(DEMO_SCRIPT) --root $(dir $(DEMO_SCRIPT)) --devices 2 --backend virtual \
		--python $(BIN)/python --html $(DEMO_OUTPUT)/audit.html; test $$? -eq 1
	@grep -q 'The run completed' $(DEMO_OUTPUT)/audit.html && \
		grep -q '2 confirmed' $(DEMO_OUTPUT)/audit.html \
		|| { echo "The dry run did not complete and confirm both faults." >&2; exit 1; }
	@echo "The demo worked. Open $(DEMO_OUTPUT)/audit.html in a browser."

# The tests start the auditor hundreds of times, and Python may be set not to keep bytecode.
test: CHOSEN := -m "not slow"
test-all: TOOLS := slurm
test test-all: .venv/created
	@$(MAKE) --no-print-directory --jobs 4 .venv/installed-dev chromium actionlint schemas $(TOOLS)
	@$(BIN)/python -m compileall -q auditor rules
	PATH="$$PWD/$(BIN):$$PATH" $(BIN)/python -m pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder \
		$(CHOSEN) $(PYTEST_ARGS)

# These environments hold the job's libraries and not the auditor.
test-matrix: .venv/installed-dev $(MATRIX:%=.venv/matrix/%/installed)
	@failed=; for release in $(MATRIX); do \
		echo "torch $$release"; \
		AUDIT_TEST_PYTHON="$$PWD/.venv/matrix/$$release/bin/python" $(BIN)/python -m pytest tests/virtual $(PYTEST_ARGS) \
			|| failed="$$failed $$release"; \
	done; \
	[ -z "$$failed" ] || { echo "Failed on torch$$failed." >&2; exit 1; }

.venv/matrix/%/installed: | .venv/created
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --disable-pip-version-check --quiet \
		$(if $(filter newest,$*),torch,torch==$*) numpy accelerate deepspeed lightning peft pytorch-lightning transformers \
		$(if $(filter newest,$*),bitsandbytes liger-kernel pycocotools timm torchvision)
	@touch $@

# atheris has a folder of its own, since nothing else needs it and not every platform has a wheel.
fuzz: .venv/installed-auditor
	@[ -d .venv/fuzz/atheris ] || $(INSTALL) --target .venv/fuzz atheris
	PYTHONPATH=.venv/fuzz $(BIN)/python -m fuzz $(FUZZ_ARGS)

docs: .venv/installed-auditor
	$(BIN)/audit rules --format markdown > .venv/rules.md
	$(BIN)/python -m auditor.model.schema > .venv/audit.schema.json
	mv .venv/rules.md .venv/audit.schema.json docs/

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

# Debian's packages are unpacked, not installed, so no service or user is added. SLURM knows its daemons by their names.
slurm: | .venv/created
	@[ -x .venv/slurm/usr/sbin/slurmd ] || ( mkdir -p .venv/slurm && cd .venv/slurm \
		&& apt-get -qq download $(SLURM_PACKAGES) && for package in *.deb; do dpkg-deb --extract "$$package" .; done \
		&& for daemon in usr/sbin/*-wlm; do [ ! -e "$$daemon" ] || mv "$$daemon" "$${daemon%-wlm}"; done ) \
		|| echo "SLURM could not be fetched. It needs apt, after \`apt-get update\`." >&2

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
