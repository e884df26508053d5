"""The wgpu runtime: adapters, resident weights, one pass a step, and the timers."""
