"""One reader per file format. Each yields the sections that it finds."""
