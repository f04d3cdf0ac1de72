"""Ownership schemes, thefts and the judge of Liu et al."""
