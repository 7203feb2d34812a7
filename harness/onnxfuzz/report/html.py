"""A campaign's folder as one self-contained page."""

import base64
import hashlib
from collections import Counter
from importlib.resources import files
from itertools import accumulate
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from onnxfuzz.files import write_whole
from onnxfuzz.oracle.verdict import FATAL, FINDINGS, VERDICTS, Verdict
from onnxfuzz.report import plots
from onnxfuzz.report.conformance import matrix, rule_coverage, tone
from onnxfuzz.report.entries import STATUSES, entries
from onnxfuzz.report.stored import StoredCampaign
from onnxfuzz.report.terminal import SECURITY_NOTE
from onnxfuzz.report.text import clipped, plural, printable

REPORT_NAME = "report.html"
_LONGEST_TEXT = 8192


def write_report(folder: Path) -> Path:
    """Files that cannot be read are listed on the page."""
    path = folder / REPORT_NAME
    write_whole(path, html_page(StoredCampaign.read(folder)))
    return path


def html_page(stored: StoredCampaign) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "page"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_as_text,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"plural": plural, "number": "{:,}".format, "tone": tone, "duration": plots.duration}
    style, script = ((files(__package__) / "page" / name).read_text("utf-8") for name in ("style.css", "filters.js"))
    summary, listed = stored.summary, entries(stored)
    found = Counter(each.finding.verdict for each in listed)
    statuses = Counter(each.status for each in listed)
    return environment.get_template("page.html").render(
        style=Markup(style),
        script=Markup(script),
        # Should markup ever get through, the browser still runs and loads nothing but these two.
        policy=f"default-src 'none'; style-src '{_digest(style)}'; script-src '{_digest(script)}'; base-uri 'none'",
        summary=summary,
        errors=list(stored.errors.values()),
        runtimes=[summary.runtime] if summary else sorted({each.runtime for each in stored.findings} - {""}),
        entries=listed,
        new=[each for each in listed if each.status == "new"],
        at_fault={operator for each in stored.findings for operator in each.ops},
        causes=len({each.cause for each in listed if each.status == "new"}),
        found={verdict: found[verdict] for verdict in FINDINGS if found[verdict]},
        statuses={status: statuses[status] for status in STATUSES if statuses[status]},
        status_names=STATUSES,
        security_note=SECURITY_NOTE if any(found[verdict] for verdict in FATAL) else "",
        shares=_shares(summary.verdicts) if summary else [],
        plots=plots.plots(summary.timeline) if summary else [],
        frame=plots,
        matrix=matrix(summary.rows) if summary else None,
        rules=rule_coverage(summary.rows) if summary else None,
    )


def _as_text(value: Any) -> Any:
    return printable(clipped(value, _LONGEST_TEXT)) if type(value) is str else value


def _digest(text: str) -> str:
    return f"sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}"


def _shares(verdicts: dict[str, int]) -> list[tuple[str, int, float, float]]:
    """Each verdict with its count, and where its part of a bar starts and how wide it is, in percent."""
    order = (
        Verdict.MATCH,
        Verdict.REJECTED,
        *reversed([each for each in VERDICTS if each not in (Verdict.MATCH, Verdict.REJECTED)]),
    )
    counts = {verdict: verdicts[verdict] for verdict in order if verdicts.get(verdict)}
    total = sum(counts.values())
    starts = accumulate(counts.values(), initial=0)
    return [
        (verdict, count, round(100 * start / total, 3), round(100 * count / total, 3))
        for (verdict, count), start in zip(counts.items(), starts)
    ]
