"""Parse a command line, and the TOML file that it may name."""

import argparse
import os
import tomllib
from pathlib import Path
from typing import Any, NoReturn

from dynairl.cli import options, values
from dynairl.errors import InputError

_COMMANDS = {
    "fit": "fit a model to data, or sweep it: a setting shown with ',…' takes a comma-separated list",
    "simulate": "write a simulated table that fit reads",
    "recover": "simulate, refit, and compare with the truth",
}


class _Parser(argparse.ArgumentParser):
    """Leaves out what was not given, so that every default is stated once, in the library."""

    def __init__(self, **settings: Any) -> None:
        formatter = argparse.RawDescriptionHelpFormatter
        super().__init__(**settings, argument_default=argparse.SUPPRESS, allow_abbrev=False, formatter_class=formatter)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")

    def add(self, title: str, group: options.Options) -> None:
        section = self.add_argument_group(title)
        self.set_defaults(declared=(self.get_default("declared") or {}) | group)
        for name, settings in group.items():
            section.add_argument(f"--{name.replace('_', '-')}", **settings)


def _add_model(command: str, name: str, models: Any) -> None:
    own = options.MODELS[name]
    given = own.example.split(" ", 1)[1:] if command != "fit" else [own.example]
    out = "simulated.csv" if command == "simulate" else f"runs/{name}"
    example = " ".join(["dynairl", command, name, *given, "--out", out])
    parser = models.add_parser(
        name,
        help=own.about,
        description=f"{own.about}\n\nexample:\n  {example}",
        usage="%(prog)s " + "FILE... " * (command == "fit") + "--out PATH [options]",
    )
    parser.add("output", options.OUTPUT)
    parser.add("model", own.model)
    if command == "fit":
        parser.add_argument("sources", nargs="+", metavar="FILE", help="the data")
        parser.add("reading", options.READING | own.reading)
        parser.add("fitting", options.FITTING | (options.POOLING if "free" in own.model else {}))
    elif command == "recover":
        parser.add("study", options.RECOVERY | options.SIZES | options.RUNNING)
    else:
        parser.add(
            "simulation", options.SIZES | {"subjects": options.SIZES["sessions"] | {"help": "subjects (default 1)"}}
        )


def build_parser() -> _Parser:
    parser = _Parser(prog="dynairl", description="Infer what an animal wants and believes from what it does.")
    parser.add_argument("--version", action="store_true", help="print the version")
    commands: Any = parser.add_subparsers(dest="command", metavar="COMMAND")
    demo = commands.add_parser("demo", help="simulate, fit and report the gridworld experiment; needs no data")
    demo.add("options", options.OUTPUT | options.SEED)
    for command, about in _COMMANDS.items():
        models = commands.add_parser(command, help=about, description=about).add_subparsers(
            dest="model", metavar="MODEL", required=True
        )
        for name in options.MODELS:
            _add_model(command, name, models)
    score = commands.add_parser("score", help="apply a saved fit to other data")
    score.add_argument("fit", metavar="DIR", help="the folder of a fit")
    score.add_argument("sources", nargs="+", metavar="FILE", help="the data")
    score.add("output", options.OUTPUT | options.TEST)
    reading = {name: settings for own in options.MODELS.values() for name, settings in own.reading.items()}
    score.add("reading (by default, as the fit's own data were read)", options.READING | reading)
    compare = commands.add_parser("compare", help="rank fits of the same data")
    compare.add_argument("fits", nargs="+", metavar="DIR", help="the folders of fits")
    compare.add("output (optional, a CSV file)", options.OUTPUT)
    cohort = commands.add_parser("cohort", help="match states across animals, or test differences between groups")
    cohort.add_argument("fit", metavar="DIR", help="the folder of a fit")
    cohort.add("options", options.OUTPUT | options.COHORT)
    return parser


def _as_arguments(name: str, value: Any) -> list[str]:
    flag = name.replace("_", "-")
    if isinstance(value, bool):
        return [f"--{flag}"] if value else [] if flag == "overwrite" else [f"--no-{flag}"]
    if isinstance(value, dict):
        pairs = [f"{key}={str(item).strip('[]') if flag == 'bounds' else item}" for key, item in value.items()]
        return [f"--{flag}={pair}" for pair in ([",".join(pairs)] if flag == "choices" else pairs)]
    if isinstance(value, list) and flag not in ("column", "fix", "set", "bounds"):
        return [f"--{flag}={','.join(map(str, value))}"]
    return [f"--{flag}={item}" for item in (value if isinstance(value, list) else [value])]


def _configured(path: str, declared: options.Options, given: dict[str, Any]) -> list[str]:
    """A TOML file as arguments, less those that something else on the command line overrules."""
    config = {key.replace("-", "_"): value for key, value in tomllib.loads(Path(path).read_text("utf-8-sig")).items()}
    for name, value in config.items():
        if name.removeprefix("no_") not in declared:
            raise InputError(f"{name!r} is no option of this command; options stand at the top of the file")
        if isinstance(value, list) and declared.get(name, {}).get("action") is argparse.BooleanOptionalAction:
            raise InputError(
                f"{name} must be true or false" + '; to try both, use sweep = ["…"]' * ("sweep" in declared)
            )
    if "validation" in given:
        config.pop("folds", None)
    if (swept := config.pop("sweep", None)) is not None:
        names = map(str, swept) if isinstance(swept, list) else values.names(str(swept))
        if left := [name for name in names if name.replace("-", "_") not in given]:
            config["sweep"] = left
    return [part for item in config.items() for part in _as_arguments(*item)]


def parse(arguments: list[str]) -> dict[str, Any]:
    """The options that were given, by name."""
    parser = build_parser()
    given = vars(parser.parse_args(arguments))
    if path := given.get("config"):
        try:
            extra, depth = _configured(path, given["declared"], given), 2 if "model" in given else 1
            given = vars(parser.parse_args([*arguments[:depth], *extra, *arguments[depth:]]))
        except (OSError, ValueError) as error:
            raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from None
        del given["config"]
        if os.path.exists(given.get("out", "")) and os.path.samefile(given["out"], path):
            raise InputError(f"{path} is an input, and the results would replace it: choose another --out")
    given.pop("declared", None)
    if not given["command"] and "version" not in given:
        parser.print_help()
    return given
