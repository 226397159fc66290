"""The doctor's checks that use a link themselves, and so may need the keys that only workers hold."""
