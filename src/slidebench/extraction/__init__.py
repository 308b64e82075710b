"""Encoding a folder of slides, unattended."""
