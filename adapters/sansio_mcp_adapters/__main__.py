"""`python -m sansio_mcp_adapters` is the `sansio-mcp` command."""

import sys

from .cli import main

__all__: list[str] = []

if __name__ == "__main__":
    sys.exit(main())
