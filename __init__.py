"""ipuc: an open compiler toolchain for Graphcore's IPU."""
