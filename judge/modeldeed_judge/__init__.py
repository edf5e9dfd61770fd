"""Hearing a case, deciding it, and replaying the decision from its case file."""
