"""An archive of slides on disk, and searching it."""
