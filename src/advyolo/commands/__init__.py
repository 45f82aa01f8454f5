"""The public functions, one to a file: those of the commands, and `perturb`, `show` and `degrade`.

A command takes its settings, opens the data and the models, and hands the work to the packages below. It may import
any of them, but not `cli`. It prints nothing, and returns a result that can print itself.
"""
