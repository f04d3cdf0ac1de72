"""The cache and atomic writes."""
