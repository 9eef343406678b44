"""The code of the kernels, which is generated as LLVM IR for the host's CPU.

A kernel is specialised for the structure of its work, and takes sizes and addresses as arguments.
It checks nothing: the folder above plans the calls, and keeps each within its buffers.
"""
