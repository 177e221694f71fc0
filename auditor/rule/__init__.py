"""Everything that a rule may use. Rules import nothing else from the auditor."""

from auditor.model.finding import Confidence, Evidence, Finding, Location, Related, Severity
from auditor.rule.definition import Fault, Judgement, Rule

__all__ = ["Confidence", "Evidence", "Fault", "Finding", "Judgement", "Location", "Related", "Rule", "Severity"]
