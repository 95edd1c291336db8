"""Finds things by name, and says what became of them."""
