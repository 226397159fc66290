"""Each module is one command, with `run(arguments)`, which may return an exit status."""
