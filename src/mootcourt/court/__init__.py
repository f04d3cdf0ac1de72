"""Ownership disputes that false claims cannot sway: seals, evidence, time, and the judge. See docs/court.md."""
