"""The results of studies, as tables and plots."""
