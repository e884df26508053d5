"""The dialogs that open over the panes."""
