"""The command line's grammar."""

import argparse
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NoReturn

import perfsuite
from perfsuite.base.text import printable
from perfsuite.base.units import BYTES, PERCENT, SECONDS, parse_quantity
from perfsuite.results.outputs import guard_outputs


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(printable(message))  # it quotes the arguments, and any secret among them


Command = Callable[[str, str, str], Parser]


def build_parser() -> Parser:
    parser = Parser(prog="perfsuite", description=perfsuite.__doc__)
    parser.add_argument("--version", action="version", version=f"perfsuite {perfsuite.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, target: str, summary: str) -> Parser:
        # Without abbreviations, a new flag cannot break a script.
        sub = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        sub.set_defaults(handler=f"perfsuite.cli.{target}")
        return sub

    add = command(
        "init", "init:init", "write a matrix, the pytest and asv files and a workflow here"
    ).add_argument
    add("models", nargs="*", metavar="MODEL", help="ONNX files, transformers folders or Hub ids")
    add = command("equip", "equip:equip", "install what the engines need and lack").add_argument
    add("extras", nargs="*", metavar="EXTRA", help="default: those that the matrix needs")
    add("--matrix", type=Path, metavar="FILE", help="default: the nearest perfsuite.toml")
    _add_selection(command("list", "listing:list_cases", "show the matrix's cases"))
    _add_measuring_commands(command)
    _add_reading_commands(command)
    trtexec = commands.add_parser("trtexec", help="read trtexec's logs")
    parse = trtexec.add_subparsers(required=True).add_parser("parse", help="print a log as JSON")
    parse.set_defaults(handler="perfsuite.cli.trtexec:parse")
    parse.add_argument("log", type=Path, metavar="LOG", help="a file, or - for standard input")
    _add_json(parse)
    cache = command("cache", "cache:cache", "show what the cache holds, or prune it")
    _add_cache(cache)
    add = cache.add_mutually_exclusive_group().add_argument
    add("--prune", type=_quantity(BYTES), metavar="SIZE", help="keep this much, as in 10GB")
    add("--clear", dest="prune", action="store_const", const=0, help="keep nothing")
    command("schema", "listing:print_schema", "print the matrix file's JSON Schema")
    return parser


def parse_arguments(argv: Sequence[str]) -> argparse.Namespace:
    """argparse would take the first word after `--` for `compare`'s optional HEAD."""
    words, parser = list(argv), build_parser()
    if words[:1] != ["compare"] or "--" not in words:
        return parser.parse_args(words)
    end = words.index("--")
    if not words[end + 1 :]:
        parser.error("there is no command after --")
    return parser.parse_args(words[:end], argparse.Namespace(command=words[end + 1 :]))


def check_files(arguments: argparse.Namespace, also_read: Iterable[Path] = ()) -> None:
    given = vars(arguments)
    read = map(given.get, ("base", "head", "log", "durations", "matrix"))
    written = {flag: given.get(flag) for flag in ("json", "html", "markdown", "csv")}
    guard_outputs(written, [*also_read, *given.get("files", ()), *read])


def _add_measuring_commands(command: Command) -> None:
    doctor, run, check, compare, rank, bisect = subs = (
        command("doctor", "doctor:doctor", "show what can run here, and how noisy the machine is"),
        command("run", "run:run", "measure the cases, check their budgets and store the results"),
        command("check", "run:check", "compare each case's outputs with its reference engine's"),
        command("compare", "compare:compare", "say whether HEAD is slower, bigger or wrong"),
        command("rank", "rank:rank", "choose each job's best configuration that is still right"),
        command("bisect", "bisect:bisect", "find the commit that made a case worse"),
    )
    for sub in subs:
        _add_selection(sub)
        _add_cache(sub)
    doctor.add_argument("--gpu", action="store_true", help="try a tiny model on every GPU engine")
    for add in (run.add_argument, check.add_argument, compare.add_argument):
        add("--shard", type=_shard, metavar="I/N", help="only this part of the cases")
        add("--durations", type=Path, metavar="FILE", help="earlier results, to balance shards")
    for sub in (run, compare):
        sub.add_argument("--resume", action="store_true", help="continue an interrupted run")
    check.add_argument("--explain", action="store_true", help="name the first node that is wrong")
    _add_comparison(compare)
    _add_documents(compare)
    rank.add_argument("--by", metavar="METRIC", help="default: the first that is gated")
    _add_documents(rank)
    bisect.add_argument("good", metavar="GOOD", help="a commit from before the change")
    bisect.add_argument("bad", metavar="BAD", help="a later commit")
    _add_judging(bisect)


def _add_reading_commands(command: Command) -> None:
    history = command("history", "history:history", "find changes and creep in runs or comparisons")
    report = command("report", "report:report", "show results as text, HTML, Markdown or CSV")
    merge = command("merge", "merge:merge", "join the shards of a run or of a comparison")
    for sub, default in ((history, "the stored runs, oldest first"), (report, "the latest run")):
        sub.add_argument("files", type=Path, nargs="*", metavar="FILE", help=f"default: {default}")
        _add_expression(sub)
    history.add_argument("--threshold", type=_quantity(PERCENT), metavar="PERCENT")
    history.add_argument("--check", action="store_true", help="exit 1 on a creep in comparisons")
    add = report.add_argument
    add("--csv", type=Path, metavar="FILE", help="append rows to this file")
    add("--columns", choices=("general", "diffusion"), default="general", help="of the CSV")
    add("--annotate", action="store_true", help="also print GitHub's workflow commands")
    merge.add_argument("files", type=Path, nargs="+", metavar="FILE")
    merge.add_argument("--strict", action="store_true", help="exit 4 if a case is inconclusive")
    for sub in (history, merge):
        _add_json(sub)
    for sub in (history, report, merge):
        _add_documents(sub)


def _add_documents(parser: Parser) -> None:
    parser.add_argument("--html", type=Path, metavar="FILE", help="write a self-contained page")
    parser.add_argument("--markdown", type=Path, metavar="FILE", help="write a comment")


def _add_json(parser: Parser) -> None:
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the outcome here")


def _add_expression(parser: Parser) -> None:
    add = parser.add_argument
    add("--matrix", type=Path, metavar="FILE", help="default: the nearest perfsuite.toml")
    add("-k", dest="k", default="", metavar="EXPR", help="cases to select, as in pytest")


def _add_judging(parser: Parser) -> None:
    add = parser.add_argument
    add("--threshold", type=_quantity(PERCENT), metavar="PERCENT", help="replaces the matrix's")
    add("--gate", action="append", default=[], metavar="METRIC", help="also judge this")
    add("--build", metavar="COMMAND", help="builds each side in place; replaces the matrix's")


def _add_selection(parser: Parser) -> None:
    add = parser.add_argument
    add("--tag", dest="tags", action="append", default=[], help="only cases with this tag")
    add(
        "--all",
        dest="all_cases",
        action="store_true",
        help="also cases with an opt-in tag, such as slow",
    )
    _add_expression(parser)
    _add_json(parser)


def _add_cache(parser: Parser) -> None:
    parser.add_argument(
        "--cache-dir", type=Path, metavar="DIR", help="where exports and installs are kept"
    )


def _add_comparison(parser: Parser) -> None:
    parser.epilog = "To compare one command, with no matrix, end with: -- COMMAND [ARGUMENT ...]"
    add = parser.add_argument
    add("base", metavar="BASE", help="a git ref, . for the working tree, or a results file")
    add("head", metavar="HEAD", nargs="?", default=".", help="the same; default: the working tree")
    add("--strict", action="store_true", help="exit 4 if a case is inconclusive")
    add("--explain", action="store_true", help="find the cause of each failure, and prove it")
    add("--skip-untouched", action="store_true", help="do not time cases that nothing has changed")
    add("--fail-fast", action="store_true", help="end at the first confirmed regression")
    _add_judging(parser)
    add("--time-budget", type=_quantity(SECONDS), metavar="TIME", help="for the run, as in 20min")
    add("--false-alarm-rate", type=_quantity(PERCENT), metavar="PERCENT", help="default: 1%%")
    add(
        "--alternate",
        choices=("slices", "calls", "launches"),
        help="how finely the sides take turns",
    )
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
        raise argparse.ArgumentTypeError("it should be NAME=VALUE")
    return name, value


def _shard(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"\s*([0-9]{1,4})\s*/\s*([0-9]{1,4})\s*", text)
    if found is None or not 1 <= int(found[1]) <= int(found[2]):
        raise argparse.ArgumentTypeError(f"{text!r} should be I/N with I from 1 to N, as in 2/4")
    return int(found[1]), int(found[2])
