"""Imported once by the server that forks the capped scans, so that none of them loads the rules again."""

from auditor.rule.registry import all_rules

all_rules()
