"""Checks that this tree still does what the last release did.

The expected data comes from the released program, never from this tree. To write it for a new release, install that
release somewhere and run `python -m tests.released PATH/TO/ITS/bin/python`.
"""
