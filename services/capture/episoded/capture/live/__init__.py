"""What every live source needs: its interface, its way into the log, a lease and watermarks."""
