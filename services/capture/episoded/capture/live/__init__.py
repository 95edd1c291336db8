"""What every live source needs: its interface, its access to the log, a lease and watermarks."""
