"""One module per command, each with `run(arguments)`, which may give an exit status."""
