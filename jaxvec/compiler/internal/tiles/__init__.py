"""Compiles one lane's jaxpr as a CPU kernel over a batch, a tile of a few dozen lanes at a time.

Under `vmap` the lanes come first, so the CPU's vectors run along a game's short axes, if at all.
Here every array has the lanes last, and they run across lanes. That axis has length one in a
value that all lanes share. A tile of one lane therefore takes real branches, and writes only the
entries that a scatter names: `plan` says which parts of a step should run in that way.
"""
