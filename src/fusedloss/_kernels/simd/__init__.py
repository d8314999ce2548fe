"""The kernels: one extension module for each instruction set and precision."""
