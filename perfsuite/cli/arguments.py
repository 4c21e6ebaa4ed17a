"""The command line's grammar."""

import argparse
from pathlib import Path

import perfsuite


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="perfsuite", description=perfsuite.__doc__)
    parser.add_argument("--version", action="version", version=f"perfsuite {perfsuite.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, target: str, summary: str) -> argparse.ArgumentParser:
        # Without abbreviations, a new flag cannot break a script.
        sub = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        sub.set_defaults(command=f"perfsuite.cli.{target}")
        return sub

    _add_selection(command("list", "listing:list_cases", "show the matrix's cases"))
    for sub in (
        command("doctor", "doctor:doctor", "show what can run here, and how noisy the machine is"),
        command("run", "run:run", "measure the cases, check their budgets and store the results"),
    ):
        _add_selection(sub)
        _add_cache(sub)
    command("schema", "listing:print_schema", "print the matrix file's JSON Schema")
    return parser


def _add_selection(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--matrix", type=Path, metavar="FILE", help="default: the nearest perfsuite.toml")
    add("-k", dest="expression", default="", metavar="EXPR", help="cases to select, as in pytest")
    add("--tag", dest="tags", action="append", default=[], help="only cases with this tag")
    add("--all", action="store_true", help="also cases with an opt-in tag, such as slow")
    add("--json", type=Path, metavar="FILE", help="also write the outcome to this file")


def _add_cache(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--cache-dir", type=Path, metavar="DIR", help="where exports and installs are kept"
    )
