"""The search for the quickest settings: a planner over plain data, and its workers."""
