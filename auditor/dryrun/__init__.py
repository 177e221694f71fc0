"""Runs a job from outside: launches, supervises, protects files and samples memory."""
