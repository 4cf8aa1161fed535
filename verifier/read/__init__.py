"""Readers of scenario and network files."""
