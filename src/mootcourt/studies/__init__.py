"""Studies: plan the jobs, run them, return a result record."""
