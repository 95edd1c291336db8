"""Loads obligations and their evidence, applies the rules, and saves the verdicts."""
