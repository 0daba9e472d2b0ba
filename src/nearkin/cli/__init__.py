"""The command line.

`commands` declares it, and imports nothing heavy, so that help and completion answer at once.
Each command's work is in a module of its own, imported when the command runs.
"""

import gc
import os
import signal
import sys
from collections.abc import Sequence
from types import FrameType

from nearkin.cli.commands import app
from nearkin.cli.terminal import say_error, warnings_as_notes

BAD_INPUT = 2
FAILED = 1


def main() -> None:
    """The `nearkin` program."""
    for number in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
            signal.signal(number, _unwind)
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    # Imports make objects that live to the end; collecting among them is wasted time.
    gc.set_threshold(1_000_000)
    status = run(sys.argv[1:])
    gc.freeze()
    if status:  # what could not be written must not be tried again at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    sys.exit(status)


def run(arguments: Sequence[str]) -> int:
    """Run one command, and give its exit status."""
    try:
        with warnings_as_notes():
            status = app(list(arguments) or ["--help"], prog_name="nearkin", standalone_mode=False)
        sys.stdout.flush()
    except BrokenPipeError:
        return FAILED
    except (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError) as error:
        say_error(f"{error.filename}: {error.strerror}. Check the path.")
        return BAD_INPUT
    except OSError as error:
        say_error(f"{error.filename or 'The output'} was not written: {error.strerror or error}.")
        return FAILED
    except MemoryError:
        say_error("There is not enough memory. Use fewer rows or columns, or a float32 .npy file.")
        return FAILED
    except (ValueError, ImportError) as error:
        say_error(str(error))
        return BAD_INPUT
    except Exception as error:
        if isinstance(error, RuntimeError) and "new thread" in str(error):
            say_error("No more threads can start. Raise ulimit -v or -u, or give --jobs 1.")
            return FAILED
        # Typer's usage errors have no public base class that all its versions share.
        if not hasattr(error, "format_message"):
            raise
        command = getattr(getattr(error, "ctx", None), "command_path", "nearkin")
        say_error(f"{error.format_message().rstrip('.')}. See '{command} --help'.")
        return BAD_INPUT
    return status or 0


def _unwind(number: int, _frame: FrameType | None) -> None:
    """End through the `finally` blocks, which remove a half-written file."""
    raise SystemExit(128 + number)
