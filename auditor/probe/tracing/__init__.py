"""Follows the job's code: its imports, operators, lines, steps and crashes."""
