"""Running: adapters, resident weights, one pass a step, and the timers."""
