"""The entry point: parse, call the function of the command's name, print, and choose the exit status."""

import contextlib
import io
import json
import logging
import os
import sys
from collections.abc import Sequence
from typing import Any

import advyolo
from advyolo.cli.arguments import parser
from advyolo.core.errors import InputError
from advyolo.core.process import is_leader, tune_process

# The exit statuses.
DONE = 0
MISSED = 1  # a threshold
BAD_INPUT = 2
CRASHED = 70
INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. Without `argv`, the words and the process are the command's own."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # not every console can show ε, or a user's names
    arguments = vars(parser().parse_args(argv))
    command = arguments.pop("command")
    as_json = arguments.pop("json", False)
    if argv is None:
        tune_process()
    notices = logging.StreamHandler()
    log = logging.getLogger("advyolo")
    log.addHandler(notices)
    log.setLevel(logging.INFO)
    try:
        with contextlib.redirect_stdout(sys.stderr):  # libraries must not print into our JSON
            result = getattr(advyolo, command)(**arguments)
        if is_leader():
            _show(result, as_json)
    except InputError as error:
        return _fail(str(error), BAD_INPUT)
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error), BAD_INPUT)
    except KeyboardInterrupt:
        return _fail("interrupted; the same command resumes", INTERRUPTED)
    except Exception:  # Python's own status, 1, would read as a missed threshold
        log.exception("advyolo: internal error")
        return CRASHED
    finally:
        log.removeHandler(notices)
    missed = result.get("missed")  # in an evaluation, this key may be a target's name
    return MISSED if isinstance(missed, list) and missed else DONE


def _show(result: Any, as_json: bool) -> None:
    """Print a result on standard output, as JSON or as text."""
    text = json.dumps(result, indent=1, allow_nan=False) if as_json else result.text(sys.stdout)
    try:
        print(text, flush=True)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python fails on it again as it exits
        raise OSError(error.errno, error.strerror, "standard output") from error


def _fail(message: str, status: int) -> int:
    """Print a message on standard error, and return the exit status."""
    print(f"advyolo: {message}", file=sys.stderr)
    return status
