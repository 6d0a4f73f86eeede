"""Draw the leads in compare.py's table, read from standard input, as an SVG bar chart."""

import sys
from html import escape

LABELS, PER_TIMES, PITCH, TOP = 390, 110, 16, 40  # in pixels
INK, COLORS = "#7d8590", {"prefill": "#2f81f7", "decode": "#2da44e"}  # legible on light and dark


def read_leads(text: str) -> dict[str, float]:
    """Return each line's lead from the first table that has that column."""
    leads: dict[str, float] = {}
    column = 0
    for row in text.splitlines():
        cells = [cell.strip() for cell in row.split("|")]
        if column and not row.startswith("|"):
            break
        if "Lead" in cells:
            column = cells.index("Lead")
        elif column and cells[column].endswith("x"):
            leads[cells[1]] = float(cells[column].removesuffix("x"))
    return leads


def label(x: float, y: float, text: str, anchor: str) -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(text)}</text>'


def draw(leads: dict[str, float]) -> list[str]:
    most, bottom = int(max(leads.values())) + 1, TOP + PITCH * len(leads)
    width = LABELS + most * PER_TIMES + 40
    svg = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{bottom + 4}"'
        f' font-family="sans-serif" font-size="11" fill="{INK}">',
        label(LABELS, 12, "exoc's speed over that of the faster rival", "start"),
    ]
    for times in range(1, most + 1):
        x = LABELS + times * PER_TIMES
        svg.append(f'<path d="M{x} {TOP - 4}V{bottom}" stroke="{INK}" opacity="0.4"/>')
        svg.append(label(x, TOP - 8, f"{times}x", "middle"))
    for i, (title, lead) in enumerate(leads.items()):
        y, length = TOP + i * PITCH, lead * PER_TIMES
        color = COLORS["prefill" if "prefill" in title else "decode"]
        svg += [
            label(LABELS - 6, y + 10, title, "end"),
            f'<path d="M{LABELS} {y}h{length:.0f}v12H{LABELS}z" fill="{color}"/>',
            label(LABELS + length + 4, y + 10, f"{lead:.2f}", "start"),
        ]
    return [*svg, "</svg>"]


if __name__ == "__main__":
    if not (found := read_leads(sys.stdin.read())):
        sys.exit("standard input has no table with a column named Lead; give it compare.py's")
    print("\n".join(draw(found)))
