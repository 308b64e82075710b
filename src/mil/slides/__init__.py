"""Scanned slides: finding them, finding their tissue, and reading it as tiles."""
