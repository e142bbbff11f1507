"""A scene as SVG. Its own colours suit a white page; in the widget and the report a style sheet themes it."""

import html
import re
import textwrap
from collections.abc import Mapping
from typing import Any

from oxinb.placement.findings import headline
from oxinb.placement.result import Placement
from oxinb.runtime.providers import CPU
from oxinb.views.graph.colouring import DEVICE, Columns, colourings
from oxinb.views.graph.excerpt import page_scene
from oxinb.views.graph.network import Network
from oxinb.views.graph.scene import Arrow, Box, Frame, Scene, text_width
from oxinb.views.palette import FAILED, MUTED, device_colour
from oxinb.wording import shorten

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_INK, _FAINT, _PAPER = "#1a1a1a", "#555555", "#ffffff"
_BY_DEVICE, _BY_VALUE = 0.2, 0.45  # how strongly a box is tinted


def graph_svg(placement: Placement) -> str:
    return picture(Network(placement), {}, DEVICE)


def picture(network: Network, columns: Columns, colour: str, shown: tuple[Scene, str] | None = None) -> str:
    """With a legend and the provenance, on its own white ground.

    `shown` is a scene, with a sentence on what it leaves out. Without it a large graph has the parts that matter.
    """
    placement = network.placement
    paint = next(each for each in colourings(network, columns) if each["title"] == colour) if colour != DEVICE else None
    scene, excerpt = shown or page_scene(network, paint["entries"] if paint else None)
    width = max(scene.width, 640)
    parts, y = [], 8
    title = (headline(placement), 'font-size="12" font-weight="600"')
    for text, style in (title, (excerpt, ""), (placement._caveat, ""), (placement._origin(), "")):
        for line in textwrap.wrap(text, int(width / (7.5 if style else 6.2))):
            y += 16
            parts.append(f'<text x="16" y="{y}" {style}>{_escaped(line)}</text>')
    x = 16.0
    legend = (
        paint["legend"]
        if paint
        else [(network.device_label(each), device_colour(each)) for each in network.placement.counts]
    )
    keys = [(fill, 12, f"{colour}: {label}" if paint and not at else label) for at, (label, fill) in enumerate(legend)]
    for fill, height, label in [*keys, (FAILED, 3, "copy between devices, with its size")]:
        if x + text_width(label, 10) + 40 > width:
            x, y = 16, y + 18
        tint = f'fill-opacity="{_BY_VALUE if paint else _BY_DEVICE}" stroke="{fill}"' if height > 3 else ""
        parts.append(f'<rect x="{x}" y="{y + 18 - height / 2}" width="18" height="{height}" fill="{fill}" {tint}/>')
        parts.append(f'<text x="{x + 23}" y="{y + 22}">{_escaped(label)}</text>')
        x += text_width(label, 10) + 40
    drawing = scene_markup(network, scene, paint)
    size = f'width="{width:.0f}" height="{scene.height + y + 30:.0f}"'
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="0 0 {width:.0f} {scene.height + y + 30:.0f}" '
        f'font-family="system-ui, Segoe UI, Helvetica, Arial, sans-serif" font-size="10" fill="{_INK}">'
        f'<rect {size} fill="{_PAPER}"/>{"".join(parts)}'
        f'<svg x="{(width - scene.width) / 2:.0f}" y="{y + 30}" width="{scene.width:.0f}" height="{scene.height:.0f}" '
        f'viewBox="{scene.left:.0f} {scene.top:.0f} {scene.width:.0f} {scene.height:.0f}">{drawing}</svg></svg>'
    )


def scene_markup(network: Network, scene: Scene, paint: Mapping[str, Any] | None = None) -> str:
    """`paint` is one of `colourings`. Without it the boxes have their devices' colours."""
    arrows = sorted(scene.arrows, key=lambda arrow: arrow.crossing)
    boxes = (_box(network, box, paint) for box in scene.boxes)
    labels = (_label(arrow) for arrow in arrows if arrow.label)
    return "".join([*map(_arrow, arrows), *map(_frame, scene.frames), *boxes, *labels])


def _frame(frame: Frame) -> str:
    return (
        f'<g class="frame" transform="translate({frame.x:.0f} {frame.y:.0f})">'
        f'<rect width="{frame.width:.0f}" height="{frame.height:.0f}" rx="6" fill="none" stroke="{MUTED}"/>'
        f'<g class="closer"><title>Close this group</title><rect class="paper" x="1" y="1" height="17" rx="5" '
        f'width="{text_width(frame.title, 11) + 12:.0f}" fill="{_PAPER}"/>'
        f'<text class="ink" x="7" y="14" font-size="11" font-weight="600">{_escaped(frame.title)}</text></g></g>'
    )


def _escaped(text: str) -> str:
    return html.escape(_NOT_XML.sub("\ufffd", text))


def _arrow(arrow: Arrow) -> str:
    (x, y), steps = arrow.route[-1], ["M{:.0f} {:.0f}".format(*arrow.route[0])]
    for (x1, y1), (x2, y2) in zip(arrow.route[2::2], arrow.route[3::2], strict=True):
        y2 -= 6 * (y2 == y)
        steps.append(f"V{y1:.0f}C{x1:.0f} {(y1 + y2) / 2:.0f} {x2:.0f} {(y1 + y2) / 2:.0f} {x2:.0f} {y2:.0f}")
    kind, colour, weight, head = ("crossing", FAILED, 3, 5.5) if arrow.crossing else ("flow", MUTED, 1, 3.5)
    return (
        f'<g class="{kind}"><path d="{"".join(steps)}" fill="none" stroke="{colour}" stroke-width="{weight}"/>'
        f'<path d="M{x:.0f} {y:.0f}l{-head} -8h{2 * head}z" fill="{colour}"/></g>'
    )


def _label(arrow: Arrow) -> str:
    text = _escaped(arrow.label)
    if not arrow.crossing:
        x, y = arrow.route[0]
        return f'<text class="faint" x="{x + 6:.0f}" y="{y + 12:.0f}" font-size="9" fill="{_FAINT}">{text}</text>'
    (x1, y1), (x2, y2) = arrow.route[-2:]
    x, y, width = (x1 + 3 * x2) / 4, (y1 + y2) / 2, text_width(arrow.label, 10) + 10
    return (
        f'<rect class="paper" x="{x - width / 2:.0f}" y="{y - 8:.0f}" width="{width:.0f}" height="15" rx="7" '
        f'fill="{_PAPER}" stroke="{FAILED}"/><text class="ink" x="{x:.0f}" y="{y + 3:.0f}" font-size="10" '
        f'font-weight="600" text-anchor="middle">{text}</text>'
    )


def _box(network: Network, box: Box, paint: Mapping[str, Any] | None) -> str:
    top = 18 if box.flag else 0
    shape = f'width="{box.width}" height="{box.height}" rx="{5 if box.rows else 15}"'
    devices = (each for each in box.devices if box.fallback or each != CPU)  # work on shapes colours no group
    colour = device_colour(next(devices, CPU)) if box.rows else MUTED
    opacity, subtitle = 0.4 if box.fallback and box.kind == "node" else _BY_DEVICE if box.rows else 0.1, box.subtitle
    if paint and box.rows:
        colour, opacity = paint["legend"][max(paint["entries"][box.rows.start : box.rows.stop])][1], _BY_VALUE
        subtitle = (box.kind == "node" and shorten(paint["values"][box.rows.start], 18)) or subtitle
    outline = f'stroke="{colour}" stroke-width="{2.5 if box.fallback and box.kind == "node" else 1}"'
    if box.kind == "constant" or (set(box.devices) == {CPU} and not box.fallback):
        outline += ' stroke-dasharray="4 3"'
    parts = [f"<title>{_escaped(shorten(box.tooltip, 300))}</title>"]
    if box.kind == "group":
        parts.append(f'<rect class="paper" x="4" y="4" {shape} fill="{_PAPER}" stroke="{MUTED}"/>')
    parts.append(f'<rect class="paper halo" {shape} fill="{_PAPER}"/>')
    parts.append(f'<rect class="tint" {shape} fill="{colour}" fill-opacity="{opacity}" {outline}/>')
    if box.flag:
        parts.append(
            f'<rect width="{box.width}" height="18" rx="4" fill="#B34700"/><text x="{box.width / 2}" y="13" '
            f'text-anchor="middle" font-size="11" font-weight="700" fill="{_PAPER}">{box.flag}</text>'
        )
    at = 'x="10"' if box.rows else f'x="{box.width / 2}" text-anchor="middle"'
    first, second = (top + 17, top + 32) if box.rows else (15, 27)
    parts.append(
        f'<text class="ink" {at} y="{first}" font-size="{13 if box.rows else 11}" font-weight="600">'
        f"{_escaped(box.title)}</text>"
        f'<text class="faint subtitle" {at} y="{second}" font-size="10" fill="{_FAINT}">{_escaped(subtitle)}</text>'
    )
    if box.badge:
        width = text_width(box.badge, 10) + 8
        if box.fallback:
            place = f'x="{box.width - width - 6}" y="{top + 6}" width="{width}" height="14" rx="3"'
            parts.append(f'<rect {place} fill="{device_colour(CPU)}"/>')
        ink = f'fill="{_INK}" font-weight="700"' if box.fallback else 'class="ink"'
        place = f'x="{box.width - width / 2 - 6}" y="{top + 16.5}" text-anchor="middle" font-size="10"'
        parts.append(f"<text {place} {ink}>{box.badge}</text>")
    hook = ""
    if box.kind == "group":
        hook, left = f'data-group="{box.rows.start}"', 10.0
        for device, nodes in box.devices.items():
            width = (box.width - 20) * nodes / len(box.rows)
            parts.append(f'<rect x="{left:.1f}" y="39" width="{width:.1f}" height="5" fill="{device_colour(device)}"/>')
            left += width
    elif box.rows:
        hook = f'data-node="{_escaped(network.rows[box.rows.start].id)}"'
    return f'<g class="box {box.kind}" {hook} transform="translate({box.x:.0f} {box.y:.0f})">{"".join(parts)}</g>'
