"""Check each link between this machine, the service, a head and its workers."""

import shutil
import sys
import textwrap
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from api.cli.connection import AsJson, Token, Url, find_service
from api.cli.output import safe, say, show_json
from api.doctor.examination import examine
from api.doctor.findings import Finding, counted

app = typer.Typer()

_MARGIN = len("  advice  certificate  ")


@app.command()
def doctor(
    cluster: Annotated[
        str | None,
        typer.Option("--cluster", "-c", envvar="NODEKEEPER_CLUSTER", help="Default: all that have not ended."),
    ] = None,
    token_file: Annotated[
        Path | None, typer.Option(help="A head's token, as given to `attach`. Default: that of `init`.")
    ] = None,
    url: Url = None,
    token: Token = None,
    as_json: AsJson = False,
) -> None:
    """Check the service, tokens, agent, watches and node types, and give remedies. Exits with 4 on a fault."""
    report = examine(find_service(url, token), cluster and cluster.strip(), token_file and token_file.expanduser())
    faults, advice = (sum(item.verdict == verdict for item in report.findings) for verdict in ("fault", "advice"))
    if as_json:
        groups = [(None, report.service), *report.clusters.items()]
        findings = [{"cluster": name, **asdict(item)} for name, group in groups for item in group]
        show_json({"faults": faults, "findings": findings})
    else:
        _show("Service", report.service)
        for name, group in report.clusters.items():
            _show(f"Cluster {name}", group)
        verdict = counted(faults, "fault") if faults else "No fault"
        say(f"{verdict}, and {counted(advice, 'piece')} of advice." if advice else f"{verdict}.")
    if faults:
        raise typer.Exit(4)


def _show(title: str, findings: list[Finding]) -> None:
    say(title)
    for finding in findings:
        verdict = "FAULT" if finding.verdict == "fault" else finding.verdict
        first, *rest = [*_lines(finding.detail), *(_lines(f"Remedy: {finding.remedy}") if finding.remedy else [])]
        say(f"  {verdict:<8}{finding.check.replace('_', ' ')}".ljust(_MARGIN) + first)
        for line in rest:
            say(" " * _MARGIN + line)
    say()


def _lines(text: str) -> list[str]:
    """Whole in a pipe, where they may be searched."""
    if not sys.stdout.isatty():
        return [text]
    width = max(40, shutil.get_terminal_size().columns - _MARGIN)
    return textwrap.wrap(safe(text), width, break_long_words=False, break_on_hyphens=False) or [""]
