"""Attacks, and the wrapper that makes their output valid images."""
