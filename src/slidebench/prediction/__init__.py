"""Applying trained runs to new slides."""
