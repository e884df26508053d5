"""Model loading: files, configs, and the recipes and readers that turn them into graphs."""
