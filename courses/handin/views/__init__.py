"""These are the pages for handing in."""
