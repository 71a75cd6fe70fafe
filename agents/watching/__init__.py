"""Comparing a run with the other runs of its team."""
