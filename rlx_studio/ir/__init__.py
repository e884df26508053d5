"""The intermediate representations that all layers share: graphs, kernels, programs, targets."""
