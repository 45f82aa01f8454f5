"""The command line: it parses the words, calls the function of the command's name, and prints the result.

It imports a command only when that runs, so `--help` needs nothing but `settings`.
"""
