"""Ways to measure how alike two slides are. Each has a file in conf/methods."""
