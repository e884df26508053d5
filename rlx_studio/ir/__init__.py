"""The values that every other layer passes around: graphs, kernels, programs and targets."""
