"""The local page: a thin front end over the functions that the command line calls."""
