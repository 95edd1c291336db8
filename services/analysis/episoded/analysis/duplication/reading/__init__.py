"""Turns a file into the pieces of text in which a workflow value can occur."""
