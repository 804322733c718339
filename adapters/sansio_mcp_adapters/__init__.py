"""Thin adapters that bind the `sansio_mcp` engine to real streams. Each is a module of its own."""

from ._changes import Changes
from ._io.workers import Workers

__all__ = ["Changes", "Workers"]
