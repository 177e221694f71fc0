"""Guesses from a project's own identifiers about which modules are worth importing. No finding rests on them."""

import re

# A module's text, where its top level puts something in a registry.
REGISTERS_ON_IMPORT = re.compile(r"^@[\w.]*regist|^[\w.]*regist[\w.]*\(", re.IGNORECASE | re.MULTILINE)

# A module's text, where its top level may do more than define things, so that its import cannot wait.
ACTS_ON_IMPORT = re.compile(
    r"^(?!from |import |def |class )[\w@].*(?:regist|cuda|environ)", re.MULTILINE | re.IGNORECASE
)
