"""The planners and the builders that the `ipu` passes share."""
