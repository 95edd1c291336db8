"""PanDA's database."""
