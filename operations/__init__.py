"""This package helps to run a campus: health, metrics, backups, retention and personal data."""
