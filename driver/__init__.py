"""The driver: takes a model and options through the pipeline, and returns an executable."""
