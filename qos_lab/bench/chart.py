# SPDX-License-Identifier: Apache-2.0
"""The benchmark's medians as an SVG bar chart."""

from xml.etree import ElementTree

from qos_lab.bench import results
from qos_lab.bench import workload

_WIDTH = 720
_MARGIN = 16
_BARS_LEFT = 150
_LONGEST_BAR = 420
_BAR_HEIGHT = 14
_LINE = 22
_COLOURS = {'ours': '#0072b2', 'guest': '#0072b2', 'stock': '#999999'}


def svg(report: results.Report) -> str:
    """Draw the one-client cases, which share a scale with the floor."""
    rows = [row for row in report.rows if row.case.clients == 1]
    medians = [
        figures.median_ms or 0
        for row in rows
        for figures in (row.ours, row.stock)
    ]
    drawing = _Drawing(max(*medians, report.floor.median_ms or 0, 1), 'ms')
    for operation in (workload.ATTACH, workload.DETACH):
        drawing.heading(f'{operation.capitalize()}, median time')
        for row in rows:
            if row.operation == operation:
                drawing.group(
                    row.name,
                    ours=row.ours.median_ms,
                    stock=row.stock.median_ms,
                )
        if operation == workload.ATTACH:
            drawing.group('Bind and book only', floor=report.floor.median_ms)
    drawing.note('N is the number of ports that the server has already.')
    return drawing.finish('Attach and detach: this series against stock Nova')


def bars(title: str, unit: str, groups: dict[str, dict[str, float]]) -> str:
    """Draw named values, in groups that share one scale."""
    values = [value for group in groups.values() for value in group.values()]
    drawing = _Drawing(max(*values, 1), unit)
    drawing.heading(title)
    for label, group in groups.items():
        drawing.group(label, **group)
    return drawing.finish(title)


class _Drawing:
    """Draws downwards, a line at a time."""

    def __init__(self, longest: float, unit: str) -> None:
        self._scale = _LONGEST_BAR / longest
        self._unit = unit
        self._y = _MARGIN
        self._root = ElementTree.Element('svg')
        self._title = self._add('title')
        # A background keeps it legible on a dark page.
        self._add('rect', width='100%', height='100%', fill='white')

    def heading(self, text: str) -> None:
        self._text(_MARGIN, text).set('font-weight', 'bold')
        self._y += _LINE

    def note(self, text: str) -> None:
        self._text(_MARGIN, text)
        self._y += _LINE

    def group(self, label: str, **values: float | None) -> None:
        self._text(_MARGIN, label)
        for name, value in values.items():
            length = round((value or 0) * self._scale)
            self._add(
                'rect',
                x=_BARS_LEFT,
                y=self._y,
                width=length,
                height=_BAR_HEIGHT,
                fill=_COLOURS.get(name, '#e69f00'),
            )
            text = 'failed' if value is None else f'{value:,.0f} {self._unit}'
            self._text(_BARS_LEFT + length + 6, f'{name} {text}')
            self._y += _BAR_HEIGHT + 2
        self._y += _BAR_HEIGHT

    def finish(self, title: str) -> str:
        self._title.text = title
        self._root.attrib = {
            'xmlns': 'http://www.w3.org/2000/svg',
            'width': str(_WIDTH),
            'height': str(self._y),
            'viewBox': f'0 0 {_WIDTH} {self._y}',
            'font-family': 'sans-serif',
            'font-size': '12',
        }
        ElementTree.indent(self._root)
        return ElementTree.tostring(self._root, encoding='unicode') + '\n'

    def _text(self, x: int, text: str) -> ElementTree.Element:
        element = self._add('text', x=x, y=self._y + _BAR_HEIGHT - 3)
        element.text = text
        return element

    def _add(self, tag: str, **attributes: object) -> ElementTree.Element:
        values = {name: str(value) for name, value in attributes.items()}
        return ElementTree.SubElement(self._root, tag, values)
