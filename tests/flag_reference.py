"""Writes the tables of docs/flags.md from the programs' own. `make flag-docs` runs it."""

import re
from itertools import groupby

from harness import PROJECT, run

PAGE = PROJECT / "docs/flags.md"
MARK = "<!-- `make flag-docs` writes all that follows from the option tables. -->\n"
COMMANDS = ["baton serve", "baton router", "prefilld", "decoded", "baton plan"]


def tables():
    """The commands that take each table, by its title and text."""
    takers = {}
    for command in COMMANDS:
        shown = run(*command.split(), "--help=markdown")
        assert shown.returncode == 0, shown.stderr
        for section in shown.stdout.split("### ")[1:]:
            takers.setdefault(tuple(section.strip().split("\n\n")), []).append(f"`{command}`")
    return takers


def joined(rows):
    """One row for neighbours that differ only in their flags."""
    return [
        f"| {', '.join(row[2:].split(' | ')[0] for row in alike)} | {rest}"
        for rest, alike in groupby(rows, lambda row: row.split(" | ", 1)[1])
    ]


def render():
    """The page as it should be, with vLLM's other flags last, and no table that only repeats."""
    page, seen = PAGE.read_text().split(MARK)[0] + MARK, set()
    sections = sorted(tables().items(), key=lambda item: "vLLM" in item[0][0])
    for (title, table), commands in sections:
        head, rule, *rows = table.splitlines()
        page += f"\n## {title}\n\nFor {', '.join(commands)}"
        if seen.issuperset(rows):
            names = [re.search(r"--[^ ,`]+", row)[0] for row in rows]
            page += f", as above: `{'`, `'.join(names)}`.\n"
        else:
            page += ".\n\n" + "\n".join([head, rule, *joined(rows)]) + "\n"
        seen.update(rows)
    return page


if __name__ == "__main__":
    PAGE.write_text(render())
