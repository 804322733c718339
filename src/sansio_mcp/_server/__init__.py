"""The server's end: its protocol, the ledger of requests, and the running of work."""
