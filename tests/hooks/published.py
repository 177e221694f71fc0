"""The auditor as others get it: a git repository, and the environment in which pip installs from it."""

import os
import shutil

from tests.review.comments.fake_host import Repository
from tests.tools import CHECKOUT

PUBLISHED = ("auditor", "rules", "templates", "pyproject.toml", "README.md", "action.yml", ".pre-commit-hooks.yaml")
# What pip needs to find its index. Nothing else is inherited, least of all a CI job's addresses and tokens.
INHERITED = ("PATH", "HOME", "LD_LIBRARY_PATH", "PIP_", "XDG_", "SSL_CERT_", "REQUESTS_CA_", "HTTPS_PROXY")


def bare_environment(cache):
    inherited = {name: value for name, value in os.environ.items() if name.upper().startswith(INHERITED)}
    return inherited | {
        "AUDIT_CACHE_DIR": str(cache),
        "GIT_CONFIG_GLOBAL": os.devnull,
        "GIT_CONFIG_NOSYSTEM": "1",
        "PIP_COMPILE": "false",
    }


def publish(folder, environment):
    """Made from the working tree, so that what is tested need not be committed."""
    repository = Repository(folder, environment)
    for name in PUBLISHED:
        if (CHECKOUT / name).is_dir():
            shutil.copytree(CHECKOUT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__", ".*"))
        else:
            shutil.copy(CHECKOUT / name, folder)
    repository.commit({})
    return folder
