"""Where programs run: the device's worker process, its supervisor, and the jobs that it takes."""
