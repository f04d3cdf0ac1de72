"""Labelled images, their readers and disjoint splits."""
