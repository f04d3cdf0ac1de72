"""Marks that a judge reads from weights or activations, or from a log of training. Liu et al. set them aside."""
