"""The files that ipuc reads and writes: IR with its side file, saved programs, and arrays."""
