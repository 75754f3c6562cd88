"""Check each link between this machine, the service, a head and its workers."""

import shutil
import sys
import textwrap
from dataclasses import asdict
from pathlib import Path

import click

from nodekeeper.cli import options
from nodekeeper.cli.connection import find_service
from nodekeeper.cli.doctor.examination import examine
from nodekeeper.cli.doctor.findings import Finding, counted
from nodekeeper.cli.output import safe, say, show_json

_MARGIN = len("  advice  certificate  ")


@click.command()
@click.option(
    "--cluster", "-c", envvar="NODEKEEPER_CLUSTER", show_envvar=True, help="Default: all that have not ended."
)
@click.option("--token-file", type=Path, help="A head's token, as given to `attach`. Default: that of `init`.")
@options.url
@options.token
@options.as_json
def doctor(cluster: str | None, token_file: Path | None, url: str | None, token: str | None, as_json: bool) -> None:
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
        raise SystemExit(4)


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
    """Wrap only on a terminal, so that piped lines can be searched with grep."""
    if not sys.stdout.isatty():
        return [text]
    width = max(40, shutil.get_terminal_size().columns - _MARGIN)
    return textwrap.wrap(safe(text), width, break_long_words=False, break_on_hyphens=False) or [""]
