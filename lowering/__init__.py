"""From one level to the next, and the planners."""
