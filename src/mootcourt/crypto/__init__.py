"""Digests, seeds and commitments."""
