"""The command line's grammar."""

import argparse
from collections.abc import Callable
from pathlib import Path

import perfsuite
from perfsuite.metrics import GATED_ON_REQUEST, SECONDS
from perfsuite.units import PERCENT, parse_quantity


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
        command("check", "run:check", "compare each case's outputs with its reference engine's"),
    ):
        _add_selection(sub)
        _add_cache(sub)
    compare = command("compare", "compare:compare", "say whether HEAD is slower, bigger or wrong")
    _add_selection(compare)
    _add_cache(compare)
    _add_comparison(compare)
    rank = command("rank", "rank:rank", "time each engine in turns with its reference engine")
    _add_selection(rank)
    _add_cache(rank)
    rank.add_argument("--markdown", type=Path, metavar="FILE", help="also write the table here")
    trtexec = commands.add_parser("trtexec", help="read trtexec's logs")
    parse = trtexec.add_subparsers(required=True).add_parser("parse", help="print a log as JSON")
    parse.set_defaults(command="perfsuite.cli.trtexec:parse")
    parse.add_argument("log", type=Path, metavar="LOG", help="a file, or - for standard input")
    parse.add_argument("--json", type=Path, metavar="FILE", help="also write it to this file")
    command("init", "init:init", "write a matrix, the pytest and asv files and a workflow here")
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


def _add_comparison(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("base", metavar="BASE", help="a git ref, . for the working tree, or a results file")
    add("head", metavar="HEAD", nargs="?", default=".", help="the same; default: the working tree")
    add("--strict", action="store_true", help="exit 4 if a case is inconclusive")
    add("--threshold", type=_quantity(PERCENT), metavar="PERCENT", help="replaces the matrix's")
    add("--gate", action="append", default=[], choices=GATED_ON_REQUEST, help="also judge this")
    add("--time-budget", type=_quantity(SECONDS), metavar="TIME", help="for the run, as in 20min")
    add("--false-alarm-rate", type=_quantity(PERCENT), metavar="PERCENT", help="default: 1%%")
    add("--alternate", choices=("calls", "launches"), help="launches: one side loaded at a time")
    add("--build", metavar="COMMAND", help="builds each side in place; replaces the matrix's")
    for side in ("base", "head"):
        add = parser.add_argument_group(f"the {side} side").add_argument
        add(f"--{side}-with", action="append", default=[], metavar="REQ", help="a pip requirement")
        add(f"--{side}-python", metavar="PYTHON", help="an interpreter or a virtual environment")
        add(f"--{side}-env", action="append", default=[], type=_variable, metavar="NAME=VALUE")
        add(f"--{side}-ggml", type=Path, metavar="DIR", help="the folder of a ggml build")
        add(f"--{side}-build", metavar="COMMAND", help="replaces --build")


def _quantity(unit: str) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            return parse_quantity(text, unit)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return parse


def _variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise argparse.ArgumentTypeError(f"{text!r} should be NAME=VALUE")
    return name, value
