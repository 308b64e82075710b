"""slidebench: the commands, sweep planning, statistics and report."""
