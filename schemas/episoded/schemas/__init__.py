"""Models of records, profiles and findings."""
