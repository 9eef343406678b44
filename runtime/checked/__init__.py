"""The checked run, which executes a vertex program at its real addresses."""
