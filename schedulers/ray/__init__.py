"""Ray, through its Jobs API."""
