"""The ways in: HTTP routes, the web console, the command line and the local stack."""
