"""Groups faults into alerts, and records what operators do about them."""
