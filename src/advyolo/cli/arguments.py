"""The parser of the command line, made from the commands' settings classes."""

import argparse

import advyolo
from advyolo.settings.commands import COMMANDS
from advyolo.settings.from_argv import add_options
from advyolo.settings.option import Field, Section


def parser() -> argparse.ArgumentParser:
    """Build the parser of `advyolo` and all its commands."""
    top = argparse.ArgumentParser(prog="advyolo", description=advyolo.__doc__, epilog="Start with: advyolo demo")
    top.add_argument("--version", action="version", version=f"advyolo {advyolo.__version__}")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, kind in COMMANDS.items():
        required = [field for field in kind.fields() if field.option.required or field.option.positional]
        command = commands.add_parser(
            name,
            help=kind.purpose,
            usage=" ".join(["%(prog)s", *map(_usage, required), "[options]"]),
            description=f"{kind.purpose[0].upper()}{kind.purpose[1:]}.",
            epilog=f"example:\n  advyolo {name} {kind.example}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
            argument_default=argparse.SUPPRESS,
            add_help=False,
        )
        everyday = add_options(command, kind)[Section.EVERYDAY]
        everyday.add_argument("--json", action="store_true", help="print one JSON object, and nothing else")
        everyday.add_argument("-h", "--help", action="help", help="show this help")
    return top


def _usage(field: Field) -> str:
    """Write an argument as the usage line shows it: `--data D`, `DIR` or `[OTHER]`."""
    option = field.option
    text = f"{option.metavar}" if option.positional else f"{field.flag} {option.metavar}"
    return text if option.required else f"[{text}]"
