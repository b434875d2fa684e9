"""The command line as a client of a server's HTTP API."""
