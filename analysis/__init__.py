"""Questions asked of the IR."""
