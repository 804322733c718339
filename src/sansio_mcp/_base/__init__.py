"""Errors, limits, JSON, framing, envelopes and URIs: what both ends stand on."""
