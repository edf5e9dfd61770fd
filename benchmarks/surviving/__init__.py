"""The parts of survival.py."""
