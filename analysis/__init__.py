"""Analyses of the IR, which change nothing: liveness, memory, cycles, scheduling, in-placing."""
