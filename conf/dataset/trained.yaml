# For evaluate: the cohorts of the finished runs, or the demo if there are none.
from_runs: true
