"""The command line: the only code that prints or exits. Rows go to standard output, all else to standard error."""
