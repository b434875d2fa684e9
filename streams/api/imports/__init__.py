"""The server's part in `headrace import`."""
