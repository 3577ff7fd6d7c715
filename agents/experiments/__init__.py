"""Comparisons, reports and the `pgenvs` command."""
