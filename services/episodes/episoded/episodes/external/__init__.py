"""The monitor's and PanDA's rows, and the episodes that they belong to."""
