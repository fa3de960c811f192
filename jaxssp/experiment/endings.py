"""How a command ends early: with a message and no traceback, and at once on a signal."""

import _thread
import contextlib
import os
import signal
import sys
import sysconfig
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FrameType
from typing import NoReturn

import click

# Ctrl-C, and what a scheduler sends to preempt a job or at its time limit.
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextlib.contextmanager
def plain_errors(show_traceback: bool) -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: click.echo(f"Warning: {message}", err=True)
        try:
            yield
        except Exception as error:
            if show_traceback or isinstance(error, click.ClickException | BrokenPipeError):
                raise
            raise click.ClickException(_message(error)) from error


def _message(error: BaseException) -> str:
    if isinstance(error, OSError) and error.filename:
        text = f"{error.filename}: {error.strerror}"
    elif isinstance(error, ValueError | TypeError | RuntimeError | OSError):
        text = str(error)
    else:
        text = f"{type(error).__name__}: {error} (--traceback shows where)"
    return text + _users_line(error)


def _users_line(error: BaseException | None) -> str:
    """Where in the user's own learner or adversary an error arose, if it did."""
    libraries = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]
    libraries += [str(Path(__file__).parents[1]) + os.sep, "<"]
    found = ""
    while error is not None:
        for frame in traceback.extract_tb(error.__traceback__):
            name = frame.filename
            is_installed = name.startswith(tuple(libraries)) or "-packages" in name
            if not is_installed and os.path.isabs(name):
                found = f"\n  in {name}, line {frame.lineno}: {frame.line}"
        error = None if found else error.__cause__
    return found


@contextlib.contextmanager
def prompt_interrupt() -> Iterator[None]:
    """A signal unwinds the main thread, which saves any checkpoint, and then ends the process."""
    received = 0

    def interrupt(number: int, frame: FrameType | None) -> None:
        nonlocal received
        received = received or number
        # An exception while jaxlib is loading aborts the process, and there is nothing to save yet.
        callers = (caller.f_code.co_filename for caller, _ in traceback.walk_stack(frame))
        if any("importlib._bootstrap" in name for name in callers):
            _leave(received)
        raise KeyboardInterrupt

    def swallowed(report: "sys.UnraisableHookArgs") -> None:
        # Python drops an exception in a callback of the garbage collector, and JAX has one.
        if report.exc_type is KeyboardInterrupt:
            threading.Timer(0.05, _thread.interrupt_main).start()
        else:
            earlier_hook(report)

    earlier_hook, sys.unraisablehook = sys.unraisablehook, swallowed
    try:
        with stop_signals_to(interrupt):
            yield
    except BaseException:
        # Not only KeyboardInterrupt: a library may have turned it into another error.
        if not received:
            raise
        _leave(received)
    finally:
        sys.unraisablehook = earlier_hook


@contextlib.contextmanager
def stop_signals_to(handler: Callable[[int, FrameType | None], None] | int) -> Iterator[None]:
    earlier = {number: signal.signal(number, handler) for number in STOP_SIGNALS}
    try:
        yield
    finally:
        for number in STOP_SIGNALS:
            signal.signal(number, earlier[number])


def _leave(signal_number: int) -> NoReturn:
    """A normal exit would wait for XLA's compiler, which cannot be stopped."""
    try:
        click.echo("\nInterrupted.", err=True)
    finally:
        os._exit(128 + signal_number)
