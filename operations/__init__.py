"""Running a campus: health, metrics, backups, retention and personal data."""
