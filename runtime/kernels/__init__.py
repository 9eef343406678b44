"""The fast run's compiled kernels, which are generated as LLVM IR for the host's CPU.

A kernel is specialised for the structure of its work, and takes sizes and addresses as arguments.
It checks nothing: `runtime.native` plans the calls, and keeps each within its buffers.
"""
