"""Drafts a profile from traffic. Pure: events go in, and TOML comes out.

`reading` turns events into columns, `fields/` finds what the columns mean, `rules/` finds what can be expected of
the messages, `draft` calls them in order, and `writing` words the result.
"""
