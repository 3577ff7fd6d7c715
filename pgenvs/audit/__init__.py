"""Scoring any policy, critic or gradient estimator against the truth."""
