"""Planning a grid of runs once, launching what is unfinished, and training each run."""
