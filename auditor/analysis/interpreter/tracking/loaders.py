"""What iterating a loader gives."""

from auditor.analysis.domain.conditions import ALWAYS
from auditor.analysis.domain.values import Container, Unknown


def unknown_batches() -> Container:
    return Container("list", [(ALWAYS, Unknown(role="batch"))], exact=False, of_batches=True)
