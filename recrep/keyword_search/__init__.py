"""Keyword search: an index of acoustic scores, and written or spoken queries against it."""
