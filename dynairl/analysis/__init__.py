"""Comparison, recovery, cohorts and predictive checks."""
