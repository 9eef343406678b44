"""The kinds of vertex: each has a signature, a numpy body and a cycle cost."""
