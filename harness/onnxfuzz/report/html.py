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

from onnxfuzz.errors import OnnxfuzzError
from onnxfuzz.files import keep_out_of_git, write_whole
from onnxfuzz.harness import GRAPHS
from onnxfuzz.oracle.verdict import FATAL, VERDICTS, Verdict
from onnxfuzz.report import plots
from onnxfuzz.report.conformance import matrix, rule_coverage, tone
from onnxfuzz.report.entries import STATUSES, Entry, entries
from onnxfuzz.report.facts import VERDICT_MEANINGS
from onnxfuzz.report.published import WITHHELD, Publication, headline
from onnxfuzz.report.reach_view import in_words
from onnxfuzz.report.stored import StoredCampaign
from onnxfuzz.report.terminal import SECURITY_NOTE
from onnxfuzz.report.text import clipped, plural, printable
from onnxfuzz.targets.cpus import is_emulated
from onnxfuzz.triage.impact import MEANINGS

REPORT_NAME = "report.html"
_LONGEST_TEXT = 8192
_OWN_TITLE = " · onnxfuzz</title>".encode()
_SCRIPTS = ("address.js", "defects.js", "matrix.js")


def write_report(folder: Path) -> Path:
    """Files that cannot be read are listed on the page."""
    return write_page(StoredCampaign.read(folder))


def write_page(stored: StoredCampaign) -> Path:
    """The whole page, in the campaign's folder. It takes another name if a file of the user's has the usual one."""
    folder = stored.folder.path
    name = next((each for each in (REPORT_NAME, f"onnxfuzz-{REPORT_NAME}") if _is_replaceable(folder / each)), None)
    if name is None:
        raise OnnxfuzzError(f"{folder / REPORT_NAME} is not a page that onnxfuzz wrote. Move it away.")
    keep_out_of_git(folder, name)
    write_whole(folder / name, html_page(stored), private=True)
    return folder / name


def _is_replaceable(path: Path) -> bool:
    """A link may have come with the folder, so it is replaced and never followed."""
    if path.is_symlink() or not path.is_file():
        return not path.is_dir()
    with open(path, "rb") as file:
        return _OWN_TITLE in file.read(2048)


def html_page(stored: StoredCampaign, *, public: bool = False) -> str:
    """A `public` page withholds what JUnit and Markdown do."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "page"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_as_text,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"plural": plural, "number": "{:,}".format, "tone": tone, "duration": plots.duration}
    environment.filters["in_words"] = in_words
    style, *scripts = ((files(__package__) / "page" / name).read_text("utf-8") for name in ("style.css", *_SCRIPTS))
    script = "\n".join(scripts)
    summary, listed = stored.summary, entries(stored, public=public)
    result = Publication.of(stored.as_result(), withholding=public)
    new = [each for each in listed if each.status == "new"]
    compared = len(new) < len(listed) or bool(result.not_seen)
    # A cell would tell with which opset and type an operator crashes.
    hidden = {operator for each in listed if each.withheld for operator in each.defect.operators}
    rows = [row for row in summary.rows if row.operator not in hidden] if summary else []
    shown = [finding for each in listed if each.status != "other" for finding in each.defect.findings]
    placed = [finding for finding in shown if hidden.isdisjoint(finding.ops)]
    found = Counter(each.verdict for each in stored.findings)
    impacts = {each.defect.impact for each in listed if not each.withheld}
    return environment.get_template("page.html").render(
        style=Markup(style),
        script=Markup(script),
        # Should markup ever get through, the browser still runs and loads nothing but these two.
        policy=f"default-src 'none'; style-src '{_digest(style)}'; script-src '{_digest(script)}'; base-uri 'none'",
        summary=summary,
        result=result,
        headline=headline(len(new), len(result.lost), result.status, compared=compared).capitalize(),
        errors=[f"{path.name} is missing or damaged." if public else why for path, why in stored.errors.items()],
        runtimes=[summary.runtime] if summary else sorted({each.runtime for each in stored.findings} - {""}),
        entries=listed,
        new=new,
        public=public,
        withheld=WITHHELD if hidden else "",
        at_fault={operator for each in listed for operator in each.defect.operators},
        graphs=GRAPHS,
        by_cpu=_by_cpu(result.cpus, listed),
        found=found,
        verdict_meanings=VERDICT_MEANINGS,
        impacts={impact: meaning for impact, meaning in MEANINGS.items() if impact in impacts},
        statuses=Counter(each.status for each in listed),
        status_names=STATUSES,
        security_note=SECURITY_NOTE if any(found[verdict] for verdict in FATAL) and not public else "",
        shares=_shares(summary.verdicts) if summary else [],
        plots=plots.plots(summary.timeline) if summary else [],
        frame=plots,
        matrix=matrix(rows, placed, summary.allowed) if summary else None,
        rules=rule_coverage(rows) if summary else None,
    )


def _by_cpu(tried: list[str], listed: list[Entry]) -> dict[str, list[Entry]]:
    """For each processor, the defects that it has and some other lacks."""
    particular = [each for each in listed if each.defect.only_on and not each.withheld]
    cpus = dict.fromkeys([*tried, *(cpu for each in particular for cpu in each.defect.only_on)])
    return {
        cpu + " (emulated)" * is_emulated(cpu): [each for each in particular if cpu in each.defect.only_on]
        for cpu in cpus
    }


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
