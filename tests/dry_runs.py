"""Runs --dry-run, and reads its report."""

import re

from harness import run


def rows_of(text):
    return dict(re.findall(r"^  (\S.*?)  +(.*)$", text, re.MULTILINE))


def report(model, *flags, command="baton serve"):
    done = run(*command.split(), model, "--dry-run", *flags)
    assert done.returncode == 0, done.stderr
    return rows_of(done.stdout)


def refusal(model, *flags):
    done = run("baton", "serve", model, "--dry-run", *flags)
    assert (done.returncode, done.stdout) == (1, ""), done.stderr
    return done.stderr


def bytes_in(row):
    return int(re.search(r"([\d,]+) bytes", row)[1].replace(",", ""))
