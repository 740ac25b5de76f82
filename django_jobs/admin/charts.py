"""The bar charts of the statistics, as numbers for a template to draw."""

from collections.abc import Sequence
from typing import Any

from django.http import HttpRequest
from django.utils.translation import gettext_lazy as _

SPANS = {"hour": _("Hour"), "day": _("Day"), "month": _("Month")}


def span_of(request: HttpRequest, default: str = "hour") -> dict[str, Any]:
    """The span that the request asks for, and what the templates need to show it."""
    span = request.GET.get("span") if request.GET.get("span") in SPANS else default
    return {"span": span, "spans": SPANS, "time_format": "M j" if span == "month" else "H:i"}


def chart(points: Sequence[Any], figure: str) -> dict[str, Any]:
    """Bars for a box that is 100 high, and 10 wide for each point."""
    values = [getattr(point, figure) or 0 for point in points]
    peak = max(values)
    # A single failure must neither fill the chart nor vanish beside a thousand.
    top = max(peak, 5) if isinstance(peak, int) else peak
    heights = [max(2, round(100 * value / top)) if value > 0 else 0 for value in values]
    bars = [
        {"x": 10 * index, "y": 100 - height, "height": height, "value": value, "at": point.start}
        for index, (point, value, height) in enumerate(zip(points, values, heights, strict=True))
    ]
    return {"bars": bars, "peak": peak, "width": 10 * len(bars), "middle": bars[len(bars) // 2]}
