"""Acoustic unit discovery."""
