"""Hides what the profiles mask. Rules still read the original values; only what is shown has tokens instead."""
