"""A campaign's progress: one live line in a terminal, and a line now and then in a log."""

from types import TracebackType
from typing import Self

from rich.live import Live
from rich.text import Text

from onnxfuzz.campaign.coordinator import Campaign
from onnxfuzz.cli.common import error_console, notify

_LIVE_SECONDS, _LOG_SECONDS = 0.2, 10.0


class Progress:
    def __init__(self) -> None:
        # No refresh thread: jobs are forked while the display is live.
        self._live = Live(console=error_console, auto_refresh=False, transient=True)
        self._due = 0.0

    def __enter__(self) -> Self:
        if error_console.is_terminal:
            self._live.start()
        return self

    def __exit__(self, kind: object, error: object, trace: TracebackType | None) -> None:
        self._live.stop()

    def __call__(self, campaign: Campaign) -> None:
        seconds, cases = campaign.seconds, campaign.tally.cases
        if seconds < self._due or not cases:
            return
        limit = f" of {campaign.plan.seconds:.0f}" if campaign.plan.seconds else ""
        blocks = f", {campaign.guidance.blocks:,} blocks" if campaign.guidance.blocks else ""
        line = f"{seconds:.0f}{limit} s: {cases:,} cases{blocks}, {len(campaign.triage.findings)} findings"
        if error_console.is_terminal:
            self._live.update(Text(line), refresh=True)
            self._due = seconds + _LIVE_SECONDS
        else:
            notify(line)
            self._due = seconds + max(_LOG_SECONDS, seconds / 10)
