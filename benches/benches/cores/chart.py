#!/usr/bin/env python3
"""Draws speed against cores:  cargo bench --bench cores | chart.py > docs/cores.svg"""

import re
import sys

# Each row's title, and whether its steps grow with the number of cores.
ROWS = {
    "fork_join_vs_openmp": ("Fork and join", True),
    "stencil_vs_openmp": ("Stencil", True),
    "tasks_vs_openmp": ("Tasks", False),
}
SIDES = {"aqlite": "#0b62a4", "OpenMP": "#c2571a"}
PANEL, LEFT, TOP, SIZE = 260, 45, 35, 190


def speeds(text: str, row: str, grows: bool) -> dict[int, list[float]]:
    """Each side's work in a unit of time, where 1 is the best that a core reached."""
    rates: dict[int, list[float]] = {}
    for section in text.split("== ")[1:]:
        cores = int(section.split()[0])
        if times := re.search(rf"^{row}: aqlite (\S+) ns, OpenMP (\S+) ns", section, re.M):
            rates[cores] = [(cores if grows else 1) / float(time) for time in times.groups()]
    if not rates:
        sys.exit(f"chart.py: the input has no row {row}")
    best = max(max(both) / cores for cores, both in rates.items())
    return {cores: [rate / best for rate in both] for cores, both in rates.items()}


def label(x: float, y: float, text: object, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}"{style}>{text}</text>'


def panel(left: int, title: str, points: dict[int, list[float]]) -> list[str]:
    most, bottom = max(points), TOP + SIZE
    scale = SIZE / most
    parts = [label(left + SIZE / 2, TOP - 14, title, ' font-weight="bold"')]
    parts.append(label(left + SIZE / 2, bottom + 34, "cores"))
    for cores in points:
        y = bottom - cores * scale
        parts.append(f'<path d="M{left} {y:.0f}h{SIZE}" stroke="#ddd"/>')
        parts += [label(left + cores * scale, bottom + 16, cores), label(left - 12, y + 4, cores)]
    parts.append(f'<path d="M{left} {TOP}v{SIZE}h{SIZE}" fill="none" stroke="#555"/>')
    for side, (name, colour) in enumerate(SIDES.items()):
        line = " ".join(
            f"{left + cores * scale:.0f},{bottom - both[side] * scale:.0f}" for cores, both in points.items()
        )
        parts.append(f'<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2.5"/>')
        parts.append(label(left + 36, TOP + 18 + 16 * side, name, f' fill="{colour}"'))
    return parts


def main() -> None:
    text, width, height = sys.stdin.read(), PANEL * len(ROWS), TOP + SIZE + 45
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"'
        ' font-family="sans-serif" font-size="12" text-anchor="middle">',
        f'<rect width="{width}" height="{height}" fill="white"/>',
        label(-TOP - SIZE / 2, 14, "speed, in cores", ' transform="rotate(-90)"'),
    ]
    for place, (row, (title, grows)) in enumerate(ROWS.items()):
        parts += panel(LEFT + place * PANEL, title, speeds(text, row, grows))
    print("\n".join(parts + ["</svg>"]))


if __name__ == "__main__":
    main()
