"""Assembling the fused graph into a Program: launches, buffers and the memory plan."""
