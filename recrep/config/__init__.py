"""Typed settings, and the layered files that they are loaded from."""
