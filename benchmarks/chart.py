"""Draws bars as one self-contained SVG."""

from collections.abc import Mapping
from html import escape
from statistics import median

from contenders import Contender
from report import figure

_MARGIN, _NAMES_WIDTH, _PANEL_WIDTH, _LONGEST_BAR, _ROW_HEIGHT = 16, 220, 220, 150, 26
_OURS, _PEER, _INK, _PAPER = "#1a63c9", "#9aa3ad", "#1f2328", "#ffffff"


def _text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{escape(words)}</text>'


def bar_chart(panels: Mapping[str, Mapping[Contender, list[float]]]) -> str:
    """A panel for each measure, with bars from zero to each median. The first panel orders the rows."""
    leading = next(iter(panels.values()))
    order = sorted(leading, key=lambda contender: median(leading[contender]), reverse=True)
    baselines = {contender: _MARGIN + 14 + _ROW_HEIGHT * row for row, contender in enumerate(order, 1)}
    width = 2 * _MARGIN + _NAMES_WIDTH + _PANEL_WIDTH * len(panels)
    height = max(baselines.values()) + _MARGIN + 4

    shapes = [_text(_MARGIN + _NAMES_WIDTH - 10, y, each.name, 'text-anchor="end"') for each, y in baselines.items()]
    for column, (title, samples) in enumerate(panels.items()):
        x = _MARGIN + _NAMES_WIDTH + _PANEL_WIDTH * column
        medians = {contender: median(samples[contender]) for contender in order}
        shapes.append(_text(x, _MARGIN + 12, title, 'font-weight="bold" font-size="12"'))
        for contender, y in baselines.items():
            length = medians[contender] / max(medians.values()) * _LONGEST_BAR
            color = _OURS if contender.is_ours else _PEER
            shapes.append(f'<rect x="{x}" y="{y - 13}" width="{length:.1f}" height="17" fill="{color}"/>')
            shapes.append(_text(x + length + 6, y, figure(medians[contender])))

    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
            f'viewBox="0 0 {width} {height}" role="img" font-family="sans-serif" font-size="13" fill="{_INK}">',
            f"<title>{escape('; '.join(panels))}</title>",
            # An image cannot see the theme of its page, so it brings its own background.
            f'<rect width="{width}" height="{height}" rx="8" fill="{_PAPER}"/>',
            *shapes,
            "</svg>\n",
        ]
    )
