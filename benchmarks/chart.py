"""The drain rates as a bar chart."""

from xml.sax.saxutils import escape

PANELS = {"Drain, empty": "Empty jobs a second", "Drain, ORM query": "Jobs with one ORM query"}


def draw(rows):
    rows = {name: row for name, row in rows.items() if PANELS.keys() <= row.keys()}
    names = sorted(rows, key=lambda name: -rows[name]["Drain, empty"])
    height = 52 + 26 * len(names)
    parts = [f'<rect width="890" height="{height}" rx="6" fill="#fff"/>']
    for line, name in enumerate(names):
        parts.append(f'<text x="205" y="{57 + 26 * line}" text-anchor="end">{escape(name)}</text>')
    for panel, (column, title) in enumerate(PANELS.items()):
        left, most = 215 + 340 * panel, max(row[column] for row in rows.values())
        parts.append(f'<text x="{left}" y="28" font-weight="bold">{title}</text>')
        for line, name in enumerate(names):
            rate, top = rows[name][column], 43 + 26 * line
            rounded = float(f"{rate:.3g}")
            width = 260 * rate / most
            colour = "#0c7a53" if name.startswith("django_jobs") else "#a9b4bd"
            parts += [
                f'<rect x="{left}" y="{top}" width="{width:.0f}" height="18" fill="{colour}"/>',
                f'<text x="{left + width + 6:.0f}" y="{top + 14}">{rounded:,.0f}</text>',
            ]
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="890" height="{height}" fill="#222" '
        'font-family="sans-serif" font-size="13">\n' + "\n".join(parts) + "\n</svg>\n"
    )
