"""A seeded simulation of the testbed's three-stage flow. All of its data is synthetic.

`faults` draws what goes wrong. `flow` plays a run through that, and keeps the ledger. `recording` turns what
happened into the events that capture would have appended.
"""
