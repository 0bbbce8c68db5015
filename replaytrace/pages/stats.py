"""Builds the page of `stats -o FILE.html`. Its charts are inline SVG, and it has no script."""

from collections.abc import Sequence

from replaytrace.pages.document import asset, document, text
from replaytrace.query.stats import PERIODS, Plot, Stats, Table, tables
from replaytrace.query.text import count, shorten


def stats_page(stats: Stats) -> str:
    """Return the whole page."""
    periods, by = stats["periods"][-PERIODS:], stats["by"]
    names = [period["name"] for period in periods]
    series = {
        f"Runs by {by}": [
            ("failed", "bad", [one["failed"] for one in periods]),
            ("passed", "dim", [one["runs"] - one["failed"] for one in periods]),
        ],
        f"Fixes accepted by {by}": [("accepted", "accent", [one["accepted"] for one in periods])],
        f"Tokens by {by}": [("tokens", "accent", [one["tokens"] for one in periods])],
    }
    charts = "".join(_chart(title, names, parts) for title, parts in series.items() if any(any(p[2]) for p in parts))
    flaky = sum(test["flaky"] for test in stats["tests"])
    totals = [count(stats["recordings"], "recording"), count(len(stats["failures"]), "distinct failure")]
    totals += [count(flaky, "flaky test")] * bool(stats["tests"])
    notices = "".join(f"<p>{text(notice)}</p>" for notice in stats["notices"])
    body = (
        f'<header><h1>replaytrace stats</h1><p class="dim">{" · ".join(totals)}</p></header>\n'
        f'<main><div class="charts">{charts}</div>\n{"".join(map(_table, tables(stats)))}'
        f"{notices and f'<section><h2>Notices</h2>{notices}</section>'}</main>\n"
    )
    return document("replaytrace stats", body, asset("stats.css"))


def _chart(title: str, names: Sequence[str], parts: Sequence[tuple[str, str, list[int]]]) -> str:
    """Stacked bars, one for each name. Each part has a label, a colour's class and a number for each bar."""
    highest = max(sum(numbers[index] for _, _, numbers in parts) for index in range(len(names)))
    slot, shapes = 100 / len(names), []
    for index, name in enumerate(names):
        top = 100.0
        for label, colour, numbers in parts:
            top -= (height := 100 * numbers[index] / highest)
            shapes.append(
                f'<rect class="{colour}" x="{slot * (index + 0.1):.2f}%" y="{top:.2f}%" width="{slot * 0.8:.2f}%" '
                f'height="{height:.2f}%"><title>{text(name)}: {numbers[index]:,} {label}</title></rect>'
            )
    # Under many bars there is room only for the first name and the last.
    labels = "".join(
        f"<span>{text(shorten(name, 24))}</span>" for name in (names if len(names) <= 5 else names[:: len(names) - 1])
    )
    legend = " ".join(f'<span class="{colour}">■ {label}</span>' for label, colour, _ in parts)
    return (
        f'<section><h2>{title}</h2><p class="scale"><span class="dim">{highest:,}</span><span>{legend}</span></p>'
        f'<svg class="chart" role="img" aria-label="{title}; the last table has the numbers">{"".join(shapes)}</svg>'
        f'<p class="labels dim{" ends" * (len(names) > 5)}">{labels}</p></section>\n'
    )


def _table(table: Table) -> str:
    def row(cells: Sequence[str | Plot], tag: str) -> str:
        drawn = [text(cell) if isinstance(cell, str) else _plot(cell) for cell in cells]
        return (
            "<tr>"
            + "".join(f"<{tag}{' class=right' * (n in table.right)}>{cell}</{tag}>" for n, cell in enumerate(drawn))
            + "</tr>\n"
        )

    head = row(table.headings, "th") if table.rows and any(table.headings) else ""
    return (
        f'<section><h2>{text(table.title)}</h2><div class="scroll" tabindex="0">'
        f"<table>{head}{''.join(row(cells, 'td') for cells in table.rows)}</table></div>"
        f'<p class="dim">{text(table.footnote)}</p></section>\n'
    )


def _plot(plot: Plot) -> str:
    bars = "".join(
        f'<rect class="{"bad" if height else "dim"}" x="{6 * index}" y="{17 - 17 * height:.1f}" '
        f'width="5" height="{1 + 17 * height:.1f}"/>'
        for index, height in enumerate(plot.heights)
        if height is not None
    )
    return f'<svg width="{6 * len(plot.heights)}" height="18" aria-hidden="true">{bars}</svg>'
