"""Classifiers: modules from N×C×H×W floats in [0,1] to logits."""
