"""One frozen, typed settings class for each command, such as `audit.AuditSettings`.

A field is at once an option of the command line, a keyword of the Python function and a part of the recorded command.
To add an option, add a field and use it.

- `base`, `option` and `conforming` say what a field is, and check its value.
- `groups` holds the fields that several commands share, and `commands` lists the commands.
- `to_argv` writes settings as words, and `from_argv` reads them back.

This package may import only the light modules of `core`. It never imports PyTorch or NumPy, so `--help` is instant.
"""
