"""The fast run's compiled kernels: their `code`, and the planning of their calls.

`schedule` gathers a block's ops into groups. `rules` translates each group into `steps` on strided
`tensors`, `fusion` joins the steps, and `lowering` turns them into calls. A `segment` places the
calls' buffers, and runs them on the threads of the `pool`.
"""
