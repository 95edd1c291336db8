"""Findings from episodes and from source code, and the duplication scan."""
