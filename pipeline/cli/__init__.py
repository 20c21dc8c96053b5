"""The command line front end, which parses arguments, calls the API and prints the result."""
