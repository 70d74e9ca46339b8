"""The command line. Each command imports what it needs, so that `--help` and `list` answer at once."""

import inspect
import io
import os
import shlex
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from scenarios import catalogue
from sim.models.errors import InputError

FAILED_CHECK, BAD_INPUT, INTERRUPTED = 1, 2, 130
MOST_FAILURES_SHOWN = 10

# Plain help and plain output: they start faster, and no text of the user's is taken for markup.
_PLAIN: dict[str, Any] = {
    "add_completion": False,
    "no_args_is_help": True,
    "pretty_exceptions_enable": False,
    "rich_markup_mode": None,
    "context_settings": {"help_option_names": ["-h", "--help"], "max_content_width": 110},
}
app = typer.Typer(
    help="Simulate health-care data from a known model, fit it again, and check the answer.\n\n"
    "`run` may be left out: truthbed stroke-compliance",
    epilog="Exit status: 0 done and all checks passed, 1 a check failed, 2 bad input.",
    **_PLAIN,
)
fit = typer.Typer(help="Fit a model to your own files.", **_PLAIN)
app.add_typer(fit, name="fit")


def _option(metavar: str, help: str, *names: str) -> Any:
    return Option(*names, metavar=metavar, help=help)


Name = Annotated[str, Argument(metavar="SCENARIO", help="A preset's name, or a TOML file.")]
Out = Annotated[Path | None, _option("DIR", "The folder for the results.  [default: one under results/]")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace other results in that folder.")]
Seed = Annotated[int | None, _option("N", "The seed of all random numbers.")]
Settings = Annotated[
    list[str] | None, _option("KEY=VALUE", "Change any key of the scenario. Repeatable.", "--set")
]
Workers = Annotated[int | None, Option(metavar="N", min=1, help="Processes to use.  [default: all cores]")]
Columns = Annotated[
    list[str] | None, _option("NAME=YOURS", "Your name for a column, or a sum of columns. Repeatable.")
]
Where = Annotated[str | None, _option("CONDITION", "The rows to use: 'ward == \"stroke\"'.")]
Decimal = Annotated[str | None, _option("MARK", "point or comma, for 1.234 and 1,234.")]
Missing = Annotated[list[str] | None, _option("TEXT", "A value that means an empty cell. Repeatable.")]
Encoding = Annotated[str | None, _option("NAME", "Such as cp1252 or utf-16.  [default: utf-8]")]
Sheet = Annotated[str | None, _option("NAME", "The sheet of a workbook.")]


def _given(**options: Any) -> dict[str, Any]:
    return {key: value for key, value in options.items() if value not in (None, [], {})}


def _changes(settings: list[str] | None) -> dict[str, Any]:
    from scenarios.loading import parse_setting

    return dict(map(parse_setting, settings or ()))


def _pairs(option: str, items: list[str] | None, example: str) -> list[tuple[str, str]]:
    pairs = [item.partition("=") for item in items or ()]
    for name, equals, value in pairs:
        if not name.strip() or not value.strip():
            raise InputError(f"{option} {name}{equals}{value}: write it like {option} {example}.")
    return [(name.strip(), value.strip()) for name, _, value in pairs]


def _number_or_text(text: str | None) -> float | str | None:
    try:
        return None if text is None else float(text)
    except ValueError:
        return text


def _columns(items: list[str] | None) -> dict[str, list[str]]:
    columns: dict[str, list[str]] = {}
    for ours, theirs in _pairs("--column", items, "los=LengthOfStay"):
        columns.setdefault(ours, []).append(theirs)
    return columns


def _one_or_all(items: list[Any] | None) -> Any:
    return items[0] if items and len(items) == 1 else items


def _run(context: typer.Context, source: Any, out: Path | None, **options: Any) -> None:
    """Run a scenario and say what it found."""
    from scenarios import running

    out = out or running.default_folder(source, seed=options.get("seed"), set=options.get("set"))
    try:
        outcome = running.run(source, out=out, progress=sys.stderr.isatty(), command=context.obj, **options)
    except KeyboardInterrupt:
        print("Stopped. Run the same command to resume.", file=sys.stderr)
        raise typer.Exit(INTERRUPTED) from None
    print(outcome.answer)
    for warning in outcome.warnings:
        print(f"Warning: {warning}")
    checks = outcome.checks
    failed = checks[~checks["passed"].astype(bool)]
    for check in failed.head(MOST_FAILURES_SHOWN).itertuples():
        print(f"FAILED: {check.name}: {check.value:.4g}, outside {check.low:.4g} to {check.high:.4g}")
    if len(checks):
        print(f"{len(checks) - len(failed)} of {len(checks)} checks passed.")
    print(f"Report: {out / 'report.html'}")
    if len(failed):
        raise typer.Exit(FAILED_CHECK)


@app.command()
def run(
    context: typer.Context,
    scenario: Name,
    out: Out = None,
    seed: Seed = None,
    replications: Annotated[int | None, _option("N", "How many times to simulate.")] = None,
    settings: Settings = None,
    workers: Workers = None,
    scheduler: Annotated[str | None, _option("ADDRESS", "A Dask scheduler to run on.")] = None,
    timeout: Annotated[
        float | None, _option("SECONDS", "A replication that takes longer has failed.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Run a scenario, check it, and write its report."""
    if workers and scheduler:
        raise InputError("Give --workers or --scheduler, not both.")
    catalogue.find(scenario)
    options = _given(
        seed=seed, replications=replications, workers=workers, scheduler=scheduler, timeout=timeout
    )
    _run(context, scenario, out, set=_changes(settings), overwrite=overwrite, **options)


@app.command("list")
def list_presets() -> None:
    """List the presets."""
    presets = catalogue.presets()
    for name, title in presets.items():
        print(f"{name:{max(map(len, presets))}}  {title}")


@app.command()
def show(preset: Annotated[str, Argument(metavar="PRESET", help="A name from `truthbed list`.")]) -> None:
    """Print a preset, to save and edit."""
    # Bytes, so that `> mine.toml` is UTF-8 whatever the terminal's encoding.
    typer.echo(catalogue.find(preset).read_bytes(), nl=False)


@app.command()
def simulate(
    scenario: Name,
    out: Out = None,
    seed: Seed = None,
    replication: Annotated[int, Option(metavar="N", min=0, help="Which replication.")] = 0,
    settings: Settings = None,
    overwrite: Overwrite = False,
) -> None:
    """Write one replication's tables as CSV files."""
    from scenarios import running

    changes = _changes(settings)
    out = out or running.default_folder(scenario, seed=seed, set=changes) / f"replication-{replication}"
    tables = running.simulate(
        scenario, out=out, seed=seed, replication=replication, set=changes, overwrite=overwrite
    )
    for name, table in tables.items():
        print(f"{out / name}.csv: {len(table):,} rows")


@app.command()
def rerun(
    scenario: Name,
    replication: Annotated[int, Argument(metavar="REPLICATION", help="Its number, from 0.")],
    part: Annotated[str | None, _option("NAME", "The part of the scenario.  [default: the first]")] = None,
    seed: Seed = None,
    settings: Settings = None,
) -> None:
    """Run one replication here, and print its rows or its error."""
    from scenarios import running

    rows = running.rerun(scenario, replication, part=part, seed=seed, set=_changes(settings))
    print(rows.to_string(index=False))


@app.command()
def summarise(
    context: typer.Context,
    file: Annotated[Path, Argument(metavar="FILE", help="A row for each estimate.")],
    truth: Annotated[float | None, _option("VALUE", "The true value, if no column gives it.")] = None,
    by: Annotated[list[str] | None, _option("COLUMN", "A setting that the study varied. Repeatable.")] = None,
    reference: Annotated[str | None, _option("METHOD", "The method to compare the others with.")] = None,
    level: Annotated[float | None, _option("SHARE", "The intervals' level.  [default: 0.95]")] = None,
    column: Columns = None,
    where: Where = None,
    decimal: Decimal = None,
    missing: Missing = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
    out: Out = None,
    overwrite: Overwrite = False,
) -> None:
    """Measure the performance of estimates made elsewhere.

    Columns: estimate; optionally se, low, high, truth, method, estimand and replication.
    """
    from scenarios.files.estimates import read_estimates
    from scenarios.files.source import DataFile
    from scenarios.files.stack import explained
    from scenarios.kinds.study.elsewhere import Estimates

    reading = _given(
        columns=_columns(column),
        where=where,
        decimal=decimal,
        missing=missing,
        encoding=encoding,
        sheet=sheet,
    )
    rows = read_estimates(DataFile.parse({"file": str(file), **reading}), by or ())
    for reason, count in rows.left_out.items():
        print(f"Left out: {count:,} {reason}.")
    options = _given(truth=truth, by=by, reference=reference, level=level)
    with explained({"estimates": rows}):
        _run(context, Estimates.parse({"table": rows.frame, **options}), out, overwrite=overwrite)


def _fit_files(
    method: tuple[str, str, dict[str, Any]],
    /,
    context: typer.Context,
    files: Annotated[list[Path], Argument(metavar="FILE", help="CSV, TSV, gzip, Parquet or xlsx.")],
    people: Annotated[list[Path] | None, _option("FILE", "A file about the people. Repeatable.")] = None,
    column: Columns = None,
    where: Where = None,
    start: Annotated[str | None, _option("DATE", "The first day that the files cover.")] = None,
    end: Annotated[str | None, _option("DATE", "The last day that the files cover.")] = None,
    dates: Annotated[str | None, _option("ORDER", "day_first or month_first, for 01/02/2024.")] = None,
    decimal: Decimal = None,
    missing: Missing = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
    out: Out = None,
    seed: Seed = None,
    settings: Settings = None,
    workers: Workers = None,
    overwrite: Overwrite = False,
) -> None:
    """What every `fit` command shares. `method` is its name, its main table and its scenario's own keys."""
    name, table, keys = method
    data = {table: [{"file": str(path)} for path in files]} | _given(
        people=[{"file": str(path)} for path in people or ()],
        columns=_columns(column),
        where=where,
        start=start,
        end=end,
        dates=dates,
        decimal=decimal,
        missing=missing,
        encoding=encoding,
        sheet=sheet,
    )
    scenario = {"kind": f"fit_{name}", "data": data, **_given(**keys)}
    _run(context, scenario, out, seed=seed, set=_changes(settings), workers=workers, overwrite=overwrite)


def _method(table: str) -> Callable[[Callable[..., dict[str, Any]]], None]:
    """Make a `fit` command from a function that turns a method's own options into scenario keys."""

    def register(keys: Callable[..., dict[str, Any]]) -> None:
        own = inspect.signature(keys).parameters
        _, context, files, people, *shared = inspect.signature(_fit_files).parameters.values()

        def command(**values: Any) -> None:
            chosen = keys(**{name: values.pop(name) for name in own})
            _fit_files((keys.__name__, table, chosen), **values)

        parameters = [context, files, *own.values(), *([] if table == "stays" else [people]), *shared]
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        fit.command(keys.__name__, help=keys.__doc__)(command)

    return register


@_method("stays")
def stays(
    phases: Annotated[int | None, _option("N", "How many phases.  [default: chosen by BIC]")] = None,
    covariates: Annotated[str | None, _option("FORMULA", "Such as 'age + sex'.")] = None,
    recorded: Annotated[str | None, _option("HOW", "exact, nights or days_started.")] = None,
    target: Annotated[
        list[str] | None, _option("[EXIT=]DAYS", "A target stay, for all exits or for one. Repeatable.")
    ] = None,
    compliance: Annotated[
        float | None, _option("SHARE", "Find the targets that this share would meet: 0.95.")
    ] = None,
) -> dict[str, Any]:
    """Lengths of stay, by a phase-type model.

    Columns: los, or admission and discharge; optionally destination (empty: still in hospital).
    """
    targets: Any
    if target and len(target) == 1 and "=" not in target[0]:
        targets = _number_or_text(target[0])
    else:
        targets = {exit: _number_or_text(days) for exit, days in _pairs("--target", target, "home=14")}
    options = _given(phases=phases, covariates=covariates, recorded=recorded)
    return {"fit": options, "targets": targets, "compliance": compliance}


@_method("events")
def claims(
    states: Annotated[
        list[int] | None, _option("N", "How many hidden states. Repeat it to choose by BIC.")
    ] = None,
    mark: Annotated[
        list[str] | None, _option("NAME=FAMILY", "A column and its law: cost=gamma. Repeatable.")
    ] = None,
    transitions: Annotated[str | None, _option("FORMULA", "Covariates of the changes of state.")] = None,
    rates: Annotated[str | None, _option("FORMULA", "Covariates of the contact rates.")] = None,
    recorded: Annotated[str | None, _option("HOW", "exact or contact_days.")] = None,
) -> dict[str, Any]:
    """Claims, by a model of hidden health states.

    Columns: id and time. Of the people: id, and any of entry, exit, died, death and birth.
    """
    marks = dict(_pairs("--mark", mark, "cost=gamma"))
    return {
        "fit": _given(
            states=_one_or_all(states), marks=marks, transitions=transitions, rates=rates, recorded=recorded
        )
    }


@_method("measurements")
def joint(
    marker: Annotated[str | None, _option("FORMULA", "Such as 'log(bili) ~ time'.")] = None,
    random: Annotated[str | None, _option("FORMULA", "'1', or 'time' for a random slope too.")] = None,
    hazard: Annotated[str | None, _option("FORMULA", "Covariates of the hazard of death.")] = None,
    association: Annotated[
        list[str] | None, _option("FORM", "value, slope, cumulative or weighted. Repeatable.")
    ] = None,
    baseline: Annotated[str | None, _option("FORM", "spline, weibull or piecewise.")] = None,
) -> dict[str, Any]:
    """A marker and survival, by a joint model.

    Columns: id, time and the marker. Of the people: id, exit and died (or death), optionally entry.
    """
    options = _given(marker=marker, random=random, hazard=hazard, baseline=baseline)
    return {"fit": options | _given(association=_one_or_all(association))}


@_method("events")
def mortality(
    index_time: Annotated[str | None, _option("DAY|DATE", "When the prediction is made.")] = None,
    follow_up: Annotated[int | None, _option("YEARS", "How much history to use.")] = None,
    distance: Annotated[int | None, _option("YEARS", "How far ahead to predict.")] = None,
    learner: Annotated[str | None, _option("NAME", "logistic, forest or xgboost.")] = None,
    covariates: Annotated[str | None, _option("FORMULA", "Columns of the people: 'age + sex'.")] = None,
) -> dict[str, Any]:
    """Who will die within a year, from their claims.

    Columns: id and time; optionally kind, cost and code. Of the people: id, exit and died (or death).
    """
    options = _given(follow_up=follow_up, distance=distance, learner=learner, covariates=covariates)
    return {"fit": options | _given(index_time=_number_or_text(index_time))}


def _shareable(words: Sequence[str]) -> str:
    """The command for a report: without the user's folders, or options that change no result."""
    kept: list[str] = []
    remaining = iter(words)
    for word in remaining:
        option, equals, value = word.rpartition("=")
        if word == "--overwrite":
            continue
        if word.partition("=")[0] in ("--out", "--workers", "--scheduler"):
            if not equals:
                next(remaining, None)
        else:
            kept.append(option + equals + Path(value).name if os.path.isfile(value) else word)
    return shlex.join(["truthbed", *kept])


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command line, and exit with its status."""
    words = list(sys.argv[1:] if arguments is None else arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A label that the terminal cannot show must not cost the result.
        sys.stdout.reconfigure(errors="backslashreplace")
    command = typer.main.get_group(app)
    if words and words[0] not in (*command.commands, "-h", "--help"):
        words.insert(0, "run")
    try:
        command(words, prog_name="truthbed", obj=_shareable(words))
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(BAD_INPUT)


if __name__ == "__main__":
    main()
