"""Writes the tables of docs/flags.md from the programs' own. `make flag-docs` runs it."""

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


def render():
    """The page as it should be, with vLLM's other flags last."""
    sections = sorted(tables().items(), key=lambda item: "vLLM" in item[0][0])
    return (
        PAGE.read_text().split(MARK)[0]
        + MARK
        + "".join(
            f"\n## {title}\n\nFor {', '.join(commands)}.\n\n{table}\n"
            for (title, table), commands in sections
        )
    )


if __name__ == "__main__":
    PAGE.write_text(render())
