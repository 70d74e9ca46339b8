"""The command line. Each command imports what it needs, so that `--help` and `list` answer at once."""

import argparse
import atexit
import contextlib
import datetime
import errno
import gc
import importlib.util
import io
import json
import os
import re
import shlex
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from scenarios import catalogue
from sim.core.errors import InputError, Option, Spelling, suggest

FAILED_CHECK, BAD_INPUT, INTERRUPTED, PIPE_CLOSED = 1, 2, 130, 141
MOST_FAILURES_SHOWN = 10
PEOPLE_COLUMNS = "Of the people: id, and any of entry, exit, died, death and birth."

Options = dict[str, Any]
"""The options that were given. Those of `fit` are named by the scenario keys that they set."""


class Invocation(NamedTuple):
    """How the user asked: the command for the report to quote, and its way of writing an option."""

    command: str
    spelling: Spelling


def _take(options: Options, prefix: str) -> Options:
    return {key.removeprefix(prefix): options.pop(key) for key in list(options) if key.startswith(prefix)}


def _number_or_text(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def _day_or_date(text: str) -> float | datetime.date:
    for reading in (datetime.date.fromisoformat, float):
        with contextlib.suppress(ValueError):
            return reading(text)
    raise argparse.ArgumentTypeError(f"write '{text}' as a number of days, or like 2008-03-15")


def _pairs(option: str, items: Iterable[str], example: str) -> list[tuple[str, str]]:
    pairs = [item.partition("=") for item in items]
    for name, equals, value in pairs:
        if not name.strip() or not value.strip():
            raise InputError(
                f"Cannot read {option} {name}{equals}{value}.", f"Write it like {option} {example}."
            )
    return [(name.strip(), value.strip()) for name, _, value in pairs]


def _reading(options: Options) -> Options:
    """The keys of `[data]`."""
    reading, columns = _take(options, "data."), dict[str, list[str]]()
    for ours, theirs in _pairs("--column", reading.pop("columns", ()), "los=LengthOfStay"):
        columns.setdefault(ours, []).append(theirs)
    return reading | {"columns": columns}


def _run(options: Options, invocation: Invocation) -> int:
    if (options.get("workers") or 1) <= 1:
        return _run_and_print(options, invocation)
    from scenarios.execution.processes import started_ahead

    with started_ahead(options["workers"]):
        return _run_and_print(options, invocation)


def _run_and_print(options: Options, invocation: Invocation) -> int:
    from scenarios import running

    source = options.pop("scenario")
    if "out" not in options:
        options["out"] = running.default_folder(source, seed=options.get("seed"), set=options.get("set"))
    outcome = running.run(
        source,
        progress=sys.stderr.isatty(),
        command=invocation.command,
        spelling=invocation.spelling,
        **options,
    )
    print(outcome.answer)
    for warning in outcome.warnings:
        print(f"Warning: {warning}")
    failed = outcome.checks[~outcome.checks["passed"].astype(bool)]
    for check in failed.head(MOST_FAILURES_SHOWN).itertuples():
        print(f"FAILED: {check.name}: {check.value:.4g}, outside {check.low:.4g} to {check.high:.4g}")
    print(outcome.verdict)
    if outcome.private:
        print(f"Private, and not to be passed on: {', '.join(sorted(outcome.private))}")
    print(f"Report: {options['out'] / 'report.html'}")
    return FAILED_CHECK if len(failed) else 0


def _list(options: Options, invocation: Invocation) -> None:
    presets = catalogue.presets()
    for name, title in presets.items():
        print(f"{name:{max(map(len, presets))}}  {title}")


def _put(content: bytes, options: Options) -> None:
    """Print a file's bytes, or save them. PowerShell's `>` would save them as UTF-16."""
    if "out" not in options:
        sys.stdout.buffer.write(content)
        return
    from sim.core.toml_files import atomically

    path = options["out"]
    if path.is_file() and path.read_bytes() != content and not options.get("overwrite"):
        raise InputError("this file exists.", "Name another --out, or add --overwrite.", file=str(path))
    try:
        with atomically(path) as draft:
            draft.write_bytes(content)
    except OSError as error:
        raise InputError(
            f"cannot be written ({error.strerror}).", "Name another --out.", file=str(path)
        ) from None
    print(f"Saved {path}")


def _show(options: Options, invocation: Invocation) -> None:
    _put(catalogue.find(options["preset"]).read_bytes(), options)


def _schema(options: Options, invocation: Invocation) -> None:
    from scenarios import schema

    if options.get("markdown"):
        _put(schema.reference().encode(), options)
    else:
        _put(f"{json.dumps(schema.json_schema(options.get('kind')), indent=1)}\n".encode(), options)


def _app(options: Options, invocation: Invocation) -> None:
    if not all(importlib.util.find_spec(name) for name in ("filelock", "plotly", "shiny")):
        remedy = 'In a clone of Truthbed, run: pip install ".[app]", or uv run --extra app truthbed app'
        raise InputError("The app needs the extra [app].", remedy)
    from scenarios.app.launch import serve

    serve(**options)


def _simulate(options: Options, invocation: Invocation) -> None:
    from scenarios import running

    source = options.pop("scenario")
    if "out" not in options:
        folder = running.default_folder(source, seed=options.get("seed"), set=options.get("set"))
        options["out"] = folder / f"replication-{options.get('replication', 0)}"
    suffix = options.get("format", "csv")
    tables = running.simulate(source, **options)
    if suffix in ("meds", "omop"):
        counts = ", ".join(f"{name} {len(table):,}" for name, table in tables.items())
        print(f"{options['out']}: {suffix.upper()}, from these rows: {counts}")
        return
    for name, table in tables.items():
        print(f"{options['out'] / name}.{suffix}: {len(table):,} rows")


def _rerun(options: Options, invocation: Invocation) -> None:
    from scenarios import running

    print(running.rerun(options.pop("scenario"), **options).to_string(index=False))


def _summarise(options: Options, invocation: Invocation) -> int:
    from scenarios.extracts.estimates import read_estimates
    from scenarios.extracts.source import DataFile
    from scenarios.files.stack import explained
    from scenarios.kinds.study.elsewhere import Estimates

    keys = _take(options, "top.")
    rows = read_estimates(DataFile.parse(_reading(options)), keys.get("by", ()))
    for reason, count in rows.left_out.items():
        print(f"Left out: {reason} ({count:,}).")
    for warning in rows.warnings:
        print(f"Warning: {warning}")
    with explained({"estimates": rows}):
        return _run(options | {"scenario": Estimates.parse({"table": rows.frame, **keys})}, invocation)


def _fit(options: Options, invocation: Invocation) -> int:
    data, fit, keys = _reading(options), _take(options, "fit."), _take(options, "top.")
    for table in data.keys() & {"stays", "visits", "events", "measurements", "people"}:
        data[table] = [{"file": file} for file in data[table]]
    if "marks" in fit:
        fit["marks"] = dict(_pairs("--mark", fit["marks"], "cost=gamma"))
    if "beds" in keys:
        keys["beds"] = {ward: _number_or_text(n) for ward, n in _pairs("--beds", keys["beds"], "AMU=30")}
    if len(fit.get("holidays", ())) == 1 and not fit["holidays"][0][:1].isdigit():
        (fit["holidays"],) = fit["holidays"]
    if len(fit.get("states", ())) == 1:
        (fit["states"],) = fit["states"]
    match keys.get("targets"):
        case [days] if "=" not in days:
            keys["targets"] = _number_or_text(days)
        case [*each]:
            keys["targets"] = {exit: _number_or_text(n) for exit, n in _pairs("--target", each, "home=14")}
    return _run(options | {"scenario": keys | {"data": data, "fit": fit}}, invocation)


def _predict(options: Options, invocation: Invocation) -> int:
    data = _reading(options)
    for table in data.keys() & {"events", "people"}:
        data[table] = [{"file": file} for file in data[table]]
    keys = {"kind": "predict", "model": {"file": options.pop("model")}, **_take(options, "top.")}
    return _run(options | {"scenario": keys | {"data": data}}, invocation)


class _Parser(argparse.ArgumentParser):
    """Bad usage is bad input: one message. An option that is not given leaves the scenario's default."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, argument_default=argparse.SUPPRESS, **settings)
        self.flags: dict[str, str] = {}
        """Each flag, by the last part of the key that it sets."""
        self.switches: set[str] = set()

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}.", f"See `{self.prog} --help`.")

    def option(self, usage: str, help: str, type: Callable[[str], Any] = str, into: str = "") -> None:
        """`usage` is `--name VALUE`, then `...` if it repeats. `into` is its key, or the start of it."""
        flag, *value = usage.removesuffix(" ...").split()
        key = into + flag[2:].replace("-", "_") if into[-1:] in ("", ".") else into
        self.flags[key.rpartition(".")[2]] = flag
        if not value:
            self.switches.add(flag)
            self.add_argument(flag, dest=key, action="store_true", help=help)
        elif usage.endswith(" ..."):
            self.add_argument(
                flag, dest=key, metavar=value[0], type=type, action="append", help=f"{help} (repeatable)"
            )
        else:
            self.add_argument(flag, dest=key, metavar=value[0], type=type, help=help)

    def spell(self, option: Option) -> str:
        """An option as this command's flag or, if it has none, as a line of a scenario file."""
        flag = self.flags.get(option.key) or self.flags.get(option.key.rpartition(".")[2])
        if flag is None:
            return option.in_toml()
        if option.value is None or flag in self.switches:
            return flag
        # Double quotes are the only kind that cmd, PowerShell and sh all know.
        plain = re.fullmatch(r"[\w.=:/-]+", str(option.value))
        return f"{flag} {option.value}" if plain else f'{flag} "{option.value}"'

    def fit_options(self, method: str, table: str) -> None:
        """The files of one `fit` command, which hold `table`, and the options that all such commands have."""
        self.set_defaults(**{"top.kind": f"fit_{method}"})
        self.add_argument(f"data.{table}", metavar="FILE", nargs="+", help="CSV, TSV, gzip, Parquet or xlsx")
        if table in ("events", "measurements"):
            self.option("--people FILE ...", "a file about the people", into="data.")
        self.extract_options()

    def file_options(self) -> None:
        self.option("--out FILE", "save it in this file", Path)
        self.option("--overwrite", "replace that file")

    def scenario_options(self) -> None:
        self.option("--seed N", "the seed of all random numbers", int)
        self.option("--set KEY=VALUE ...", "change any key of the scenario")

    def output_options(self) -> None:
        self.option("--out DIR", "the folder for the results (default: one under results/)", Path)
        self.option("--overwrite", "replace other results in that folder")

    def validation_options(self, into: str) -> None:
        self.option("--group COLUMN ...", "judge the risks by this, as by age and sex", into=f"{into}groups")
        self.option("--complete-until DAY|DATE", "outcomes are all reported up to then", _day_or_date, into)

    def extract_options(self) -> None:
        self.option("--start DATE", "the first day that the files cover", into="data.")
        self.option("--end DATE", "the last day that the files cover", into="data.")
        self.option("--dates day_first|month_first", "settles 01/02/2024", into="data.")
        self.option("--time-unit UNIT", "of times that are numbers: hour, day, month, ...", into="data.")
        self.option("--min-cell N", "show nothing that rests on fewer people (default: 5)", int, "top.")
        self.reading_options()
        self.output_options()
        self.scenario_options()
        self.option("--workers N", "processes to use (default: all cores)", int)

    def reading_options(self) -> None:
        self.option(
            "--column NAME=YOURS ...", "your name for a column, or an expression", into="data.columns"
        )
        self.option("--where CONDITION", "the rows to use, such as \"ward == 'stroke'\"", into="data.")
        self.option("--decimal point|comma", "settles 1.234 and 1,234", into="data.")
        self.option("--missing TEXT ...", "a value that means an empty cell", into="data.")
        self.option("--encoding NAME", "such as cp1252 or utf-16 (default: utf-8)", into="data.")
        self.option("--sheet NAME", "the sheet of a workbook", into="data.")
        self.option("--type NAME=number|label ...", "settles a column such as 084", into="data.types")
        self.option("--ignore COLUMN ...", "a column of yours to pass over", into="data.")
        self.option("--suspect-rows keep|drop", "what to do with rows that look like slips", into="data.")
        self.option("--keep-lines N ...", "a line that is data, whatever it looks like", int, "data.")


def _command(
    commands: Any, name: str, action: Callable[[Options, Invocation], int | None], help: str, more: str = ""
) -> _Parser:
    parser: _Parser = commands.add_parser(name, help=help, description=f"{help[0].upper()}{help[1:]}. {more}")
    parser.set_defaults(action=action, parser=parser)
    return parser


def _add_fit_stays(methods: Any) -> None:
    stays = _command(
        methods, "stays", _fit, "lengths of stay, exits and targets",
        "Columns: los, or admission and discharge; optionally destination (empty: still in hospital).",
    )  # fmt: skip
    stays.option("--phases N", "fit a Coxian of this many phases", int, "fit.")
    stays.option("--families NAME ...", "a family for BIC to choose from, such as lognormal", into="fit.")
    stays.option("--covariates FORMULA", 'such as "age + sex"', into="fit.")
    stays.option("--recorded HOW", "exact, nights or days_started", into="fit.")
    stays.option("--target [EXIT=]DAYS ...", "a target stay, for all exits or for one", into="top.targets")
    stays.option("--episodes join|separate", "whether a patient's rows that touch are one stay", into="data.")
    stays.option("--compliance SHARE", "find the targets that this share would meet", float, "top.")
    stays.fit_options("stays", "stays")


def _add_fit_hospital(methods: Any) -> None:
    hospital = _command(
        methods, "hospital", _fit, "a whole hospital, with a back-test and a plan to start from",
        "Columns: admission, discharge; optionally ward, id (the spell), class, destination and ready.",
    )  # fmt: skip
    hospital.option("--beds WARD=N ...", "a ward's beds (default: unlimited)", into="top.")
    hospital.option("--holidays CODE|DATE ...", "a country's code, such as GB-ENG, or each date", into="fit.")
    hospital.fit_options("hospital", "visits")


def _add_fit_claims(methods: Any) -> None:
    claims = _command(
        methods, "claims", _fit, "claims, by hidden health states", f"Columns: id, time. {PEOPLE_COLUMNS}"
    )
    claims.option("--states N ...", "how many hidden states; by default the data decide", int, "fit.")
    claims.option("--frailty HOW", "people's own levels of use: auto, gamma or none", into="fit.")
    claims.option("--calendar PART ...", "weekdays, months or holidays; or auto, or none", into="fit.")
    claims.option("--holidays COUNTRY", "whose public holidays to allow for, such as US", into="fit.")
    claims.option("--mark NAME=FAMILY ...", "a column and its law, such as cost=gamma", into="fit.marks")
    claims.option("--transitions FORMULA", "covariates of the changes of state", into="fit.")
    claims.option("--rates FORMULA", "covariates of the contact rates", into="fit.")
    claims.option("--recorded HOW", "exact or contact_days", into="fit.")
    claims.fit_options("claims", "events")


def _add_fit_joint(methods: Any) -> None:
    joint = _command(
        methods, "joint", _fit, "markers, and survival or competing risks",
        f"Columns: id, time, the markers. {PEOPLE_COLUMNS} For competing risks, give cause in place of died.",
    )  # fmt: skip
    joint.option("--marker FORMULA ...", 'such as "log(bili) ~ time"', into="fit.")
    joint.option(
        "--family [MARKER=]NAME ...", "normal, bernoulli, poisson, negative_binomial, ...", into="fit."
    )
    joint.option("--offset [MARKER=]EXPRESSION ...", 'such as "log(years)", for exposure', into="fit.")
    joint.option("--random [MARKER=]FORMULA ...", "1, or time for a random slope too", into="fit.")
    joint.option("--hazard FORMULA", "covariates of the hazards", into="fit.")
    joint.option("--strata COLUMN", "a covariate whose levels each have their own baseline", into="fit.")
    joint.option("--association FORM ...", "value, slope, cumulative or weighted", into="fit.")
    joint.option("--decay RATE|estimate", "of the weighted association", _number_or_text, "fit.")
    joint.option("--baseline [CAUSE=]FORM ...", "spline, weibull or piecewise", into="fit.")
    joint.option("--knots N", "how many knots the baseline has", int, "fit.")
    joint.option("--landmark TIME", "predict from the history up to this time", float, "top.")
    joint.option("--horizon TIME", "predict survival to this time", float, "top.")
    joint.option("--bayesian", "add a Bayesian fit", into="top.")
    joint.option(
        "--per-person", "write each person's random effects and residuals, as private files", into="top."
    )
    joint.fit_options("joint", "measurements")


def _add_fit_mortality(methods: Any) -> None:
    mortality = _command(
        methods, "mortality", _fit, "a predictor of death or another outcome, from claims",
        f"Columns: id, time; optionally kind, cost and code. {PEOPLE_COLUMNS}",
    )  # fmt: skip
    mortality.option("--index-time DAY|DATE", "when the prediction is made", _day_or_date, "fit.")
    mortality.option("--follow-up YEARS", "how much history to use", int, "fit.")
    mortality.option("--distance YEARS", "the wait until the target period (default: 0)", int, "fit.")
    mortality.option("--horizon DAYS", "the length of the target period (default: 365)", int, "fit.")
    mortality.option("--outcome WHAT", 'death, a kind of claim, or such as "cost > 5000"', into="fit.")
    mortality.option("--folds N", "cross-validate (default: where the cases are few)", int, "fit.")
    mortality.validation_options("fit.")
    mortality.option("--learner NAME", "logistic, forest or xgboost", into="fit.")
    mortality.option("--covariates FORMULA", 'columns of the people, such as "age + sex"', into="fit.")
    mortality.fit_options("mortality", "events")


def _add_predict(commands: Any) -> None:
    predict = _command(
        commands, "predict", _predict, "score people with a saved predictor, joint model or claims model",
        "It writes predictions.csv, and judges the risks if the files have the outcomes.",
    )  # fmt: skip
    predict.add_argument("model", metavar="FIT_FOLDER", help="what `truthbed fit` wrote")
    predict.add_argument(
        "data.events", metavar="FILE", nargs="+", help="claims or measurements, as for the fit"
    )
    predict.option("--people FILE ...", "a file about the people", into="data.")
    predict.option("--index-time DAY|DATE", "when to predict (default: the latest)", _day_or_date, "top.")
    predict.option("--horizon LENGTH", "for a joint or claims model (default: a year)", float, "top.")
    predict.option("--accept-differences", "score data that are unlike those of training", into="top.")
    predict.validation_options("top.")
    predict.extract_options()


def _parser() -> tuple[_Parser, list[str]]:
    """The parser, and the names of its commands."""
    parser = _Parser(
        prog="truthbed",
        description="Simulate health-care data from a known model, fit it again, and check the answer. "
        "`run` may be left out, as in `truthbed stroke-compliance`.",
        epilog="Exit status: 0 done and all checks passed, 1 a check failed, 2 bad input.",
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    app = _command(commands, "app", _app, "plan beds in your browser, from an extract of ward stays")
    app.option("--port N", "the port to listen on (default: any that is free)", int)
    app.option("--no-browser", "print the address, and do not open it")
    app.option("--folder DIR", "where your work is kept (default: truthbed-work in your home folder)", Path)
    run = _command(commands, "run", _run, "run a scenario, check it, and write its report")
    _command(commands, "list", _list, "list the presets")
    show = _command(commands, "show", _show, "print a preset, to save and edit")
    show.add_argument("preset", metavar="PRESET", help="a name from `truthbed list`")
    show.file_options()
    schema = _command(commands, "schema", _schema, "print the JSON Schema of scenario files, for an editor")
    schema.option("--kind KIND", "of this kind of scenario alone")
    schema.option("--markdown", "the reference of every key instead")
    schema.file_options()
    simulate = _command(commands, "simulate", _simulate, "write one replication's tables as files")
    fit = _command(commands, "fit", _fit, "fit a model to your own files")
    methods = fit.add_subparsers(title="methods", required=True)
    for add in (_add_fit_hospital, _add_fit_stays, _add_fit_claims, _add_fit_joint, _add_fit_mortality):
        add(methods)
    _add_predict(commands)
    rerun = _command(commands, "rerun", _rerun, "run one replication here, and print its rows or its error")
    for command in (run, simulate, rerun):
        command.add_argument("scenario", metavar="SCENARIO", help="a preset's name, or a TOML file")
        command.scenario_options()
    run.output_options()
    run.option("--replications N", "how many times to simulate", int)
    run.option("--workers N", "processes to use (default: all cores)", int)
    run.option("--scheduler ADDRESS", "a Dask scheduler to run on instead")
    run.option("--timeout SECONDS", "a replication that takes longer has failed", float)
    simulate.output_options()
    simulate.option("--replication N", "which replication (default: 0)", int)
    simulate.option("--format csv|parquet|meds|omop", "the last two are those standards' own layouts")
    simulate.option("--dates", "write dates, not numbers")
    simulate.option("--start DATE", "the date of time 0, like 2024-04-01", datetime.date.fromisoformat)
    simulate.option("--time-unit UNIT", "of the times, if the scenario does not say: day, year, ...")
    rerun.add_argument("replication", metavar="REPLICATION", type=int, help="its number, from 0")
    rerun.option("--part NAME", "the part of the scenario (default: the first)")

    summarise = _command(
        commands, "summarise", _summarise, "measure the performance of estimates made elsewhere",
        "Columns: estimate; optionally se, low, high, truth, method, estimand and replication.",
    )  # fmt: skip
    summarise.add_argument("data.file", metavar="FILE", help="a row for each estimate")
    summarise.option("--truth VALUE", "the true value, if no column gives it", float, "top.")
    summarise.option("--by COLUMN ...", "a setting that the study varied", into="top.")
    summarise.option("--reference METHOD", "the method to compare the others with", into="top.")
    summarise.option("--level SHARE", "the intervals' level (default: 0.95)", float, "top.")
    summarise.reading_options()
    summarise.output_options()
    return parser, list(commands.choices)


def _shareable(words: Sequence[str]) -> str:
    """The command for a report: without the user's folders, or options that change no result."""
    kept: list[str] = []
    remaining = iter(words)
    for word in remaining:
        option, equals, value = word.rpartition("=")
        if word in ("--out", "--workers", "--scheduler"):
            next(remaining)
        elif word.partition("=")[0] not in ("--out", "--workers", "--scheduler", "--overwrite"):
            kept.append(option + equals + Path(value).name if os.path.isfile(value) else word)
    return shlex.join(["truthbed", *kept])


def _dispatch(words: list[str]) -> int:
    parser, commands = _parser()
    if words[0] not in (*commands, "-h", "--help"):
        words = ["run", *words]
    parsed, unknown = parser.parse_known_args(words)
    options = vars(parsed)
    action, parser = options.pop("action"), options.pop("parser")
    if unknown:
        advice = "Put quotes round a value with spaces, and list files together."
        if unknown[0].startswith("-"):
            advice = suggest(unknown[0].partition("=")[0], parser.flags.values())
        raise InputError(f"`{parser.prog}` does not take '{unknown[0]}'.", advice)
    try:
        if "set" in options:
            from scenarios.loading import parse_setting

            options["set"] = dict(map(parse_setting, options["set"]))
        return action(options, Invocation(_shareable(words), parser.spell)) or 0
    except InputError as error:
        return _refuse(error.message(parser.spell))


def _refuse(message: str) -> int:
    print(f"Error: {message}", file=sys.stderr)
    return BAD_INPUT


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Run the command line, and exit with its status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A label that the terminal cannot show must not cost the result.
        sys.stdout.reconfigure(errors="backslashreplace")
    # Importing the numerical libraries makes many objects and no garbage, and at exit none is worth finding.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # uv installs no bytecode, so where none may be written each command would spend 3 s compiling libraries.
    sys.dont_write_bytecode = False
    try:
        status = _dispatch(list(sys.argv[1:] if arguments is None else arguments) or ["--help"])
        sys.stdout.flush()
    except InputError as error:
        status = _refuse(str(error))
    except KeyboardInterrupt:
        print("Stopped. Run the same command to resume.", file=sys.stderr)
        status = INTERRUPTED
    except OSError as error:
        # Windows calls a closed pipe an invalid argument.
        closed = (errno.EPIPE, errno.EINVAL) if os.name == "nt" else (errno.EPIPE,)
        if error.errno not in closed or error.filename:
            raise
        # A reader such as `head` has left. Python would complain again as it flushes on the way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = PIPE_CLOSED
    sys.exit(status)


if __name__ == "__main__":
    main()
