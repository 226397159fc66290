"""These checks of the doctor make their own connections, and so may need the keys that only workers hold."""
