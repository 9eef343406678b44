"""Options, the pipeline and the executable."""
