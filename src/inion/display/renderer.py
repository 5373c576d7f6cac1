"""Rasterisation of scenes. Sizes are in hundredths of the screen height."""

import math
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from inion.core.errors import ParameterError, format_list
from inion.display.scenes import (
    Box,
    ElectrodeStatus,
    Keyboard,
    Page,
    RenderedScene,
    Scene,
    compute_key_layout,
)

Colour = tuple[int, ...]

_BACKGROUND, _PANEL, _KEY = (13, 17, 23), (24, 30, 40), (36, 44, 57)
_TEXT_COLOUR, _MUTED_TEXT = (236, 240, 245), (142, 154, 171)
_WHITE, _BLACK = (255, 255, 255), (0, 0, 0)
_OK_COLOUR, _SELECTED_COLOUR = (84, 200, 150), (24, 122, 92)
_CUE, _ALERT = (110, 182, 255), (250, 186, 84)
_MARGIN, _GAP, _CORNER_RADIUS = 3.0, 1.0, 1.8
_TEXT_TOP, _KEYS_TOP = 7.0, 23.5
_SUPERSAMPLING = 3  # antialiasing factor for shapes
_MAX_LINE_LENGTH = 120  # characters
_MAX_ELECTRODE_DOTS = 16  # in the header


def _find_default_font() -> Path:
    """Return the path of Matplotlib's DejaVu Sans, so that no system font is needed."""
    spec = find_spec("matplotlib")
    assert spec and spec.origin
    return Path(spec.origin).parent / "mpl-data" / "fonts" / "ttf" / "DejaVuSans.ttf"


class Renderer:
    """Renders scenes for a screen of `size` pixels. At a `contrast` of 1, a lit key is white."""

    def __init__(
        self,
        size: tuple[int, int],
        contrast: float = 1.0,
        photodiode: bool = False,
        font: Path | None = None,
    ) -> None:
        self._size, self._pixels_per_unit = size, size[1] / 100
        self._width, self._font_path = size[0] / self._pixels_per_unit, font or _find_default_font()
        self._lit_colour = tuple(round(dark + contrast * (255 - dark)) for dark in _KEY)
        self._photodiode_box = self._to_pixels(Box(0, 0, 6, 6) if photodiode else Box(0, 0, 0, 0))
        self._get_font = lru_cache(64)(self._open_font)
        self._get_key_tile = lru_cache(512)(self._render_key_tile)
        self._get_font(3)  # an invalid font fails on construction

    def __call__(self, scene: Scene) -> RenderedScene:
        self._image = Image.new("RGBA", self._size, _BACKGROUND)
        self._draw = ImageDraw.Draw(self._image)
        self._image.paste(_BLACK, _to_integer_box(self._photodiode_box))
        lit_image, boxes = Image.new("RGBA", self._size, _WHITE), {}
        if isinstance(scene, Page):
            self._draw_page(scene)
        else:
            self._draw_header(scene)
            self._draw_text_panel(scene)
            boxes = self._draw_keys(scene, lit_image)
        return RenderedScene(
            scene, self._image.tobytes() + lit_image.tobytes(), boxes, self._photodiode_box
        )

    def _draw_page(self, page: Page) -> None:
        centre, max_width = self._width / 2, min(self._width - 4 * _MARGIN, 144)
        blocks = [self._wrap_text(paragraph, 4.2, max_width) for paragraph in page.paragraphs]
        height = 11 + sum(6 * len(lines) + 2.6 for lines in blocks)
        y = 13 if page.electrodes else 49 - height / 2
        size = self._fit_font_size(page.title, 6.5, max_width)
        self._draw_text(page.title, centre, y, size, _ALERT if page.alert else _TEXT_COLOUR, "mm")
        y += 11
        for lines in blocks:
            for line in lines:
                self._draw_text(line, centre, y, 4.2, _TEXT_COLOUR, "mm")
                y += 6
            y += 2.6
        if page.electrodes:
            self._draw_electrodes(
                page.electrodes, Box(centre - max_width / 2, y, centre + max_width / 2, 85)
            )
        self._draw_text(
            page.hint, centre, 92, self._fit_font_size(page.hint, 3.2, max_width), _CUE, "mm"
        )

    def _draw_electrodes(self, electrodes: tuple[ElectrodeStatus, ...], area: Box) -> None:
        for index, cell in compute_key_layout(range(len(electrodes))).items():
            name, microvolts, fault = electrodes[index]
            left, top, right, bottom = _map_into_area(cell, area)
            x, y, size = (left + right) / 2, (top + bottom) / 2, min(bottom - top, right - left, 25)
            box = Box(left, y - size / 2, right, y + size / 2)
            self._draw_rounded_box(_shrink_box(box, size / 24), _PANEL, size / 12)
            self._draw_electrode_dot(x, y - 0.24 * size, 0.08 * size, electrodes[index])
            font_size = self._fit_font_size(name, 0.18 * size, 0.85 * (right - left))
            self._draw_text(name, x, y + 0.03 * size, font_size, _TEXT_COLOUR, "mm")
            state = fault or ("…" if math.isnan(microvolts) else f"{microvolts:.0f} µV")
            self._draw_text(
                state, x, y + 0.26 * size, 0.125 * size, _ALERT if fault else _MUTED_TEXT, "mm"
            )

    def _draw_header(self, scene: Keyboard) -> None:
        size = self._fit_font_size(scene.status, 3.1, 0.45 * self._width)
        left = _MARGIN + 5 * bool(self._photodiode_box.right)
        self._draw_text(scene.status, left, 3.7, size, _MUTED_TEXT, "lm")
        x, electrodes = self._width - _MARGIN, scene.electrodes
        if len(electrodes) > _MAX_ELECTRODE_DOTS:
            electrodes = tuple(
                sorted(electrodes, key=lambda electrode: not electrode.fault)[:_MAX_ELECTRODE_DOTS]
            )
        for electrode in reversed(electrodes):
            self._draw_electrode_dot(x - 1.4, 3.7, 0.95, electrode)
            x -= 2.8
        faulty_names = [electrode.name for electrode in scene.electrodes if electrode.fault]
        message = f"Check {format_list(faulty_names, 2)}" if faulty_names else "Signal good"
        self._draw_text(message, x - 1.2, 3.7, 3.1, _ALERT if faulty_names else _MUTED_TEXT, "rm")

    def _draw_text_panel(self, scene: Keyboard) -> None:
        panel = Box(_MARGIN, _TEXT_TOP, self._width - _MARGIN, _KEYS_TOP - 1.5)
        x, y, max_width = (
            panel.left + 3,
            (panel.top + panel.bottom) / 2,
            panel.right - panel.left - 7,
        )
        self._draw_rounded_box(panel, _PANEL, _CORNER_RADIUS)
        if scene.instruction:
            size = self._fit_font_size(scene.instruction, 5, max_width)
            self._draw_text(scene.instruction, self._width / 2, y, size, _TEXT_COLOUR, "mm")
            return
        size, n_lookahead = (5.0, 12) if scene.target_text else (6.5, 0)
        start = max(len(scene.text) - _MAX_LINE_LENGTH, 0)
        while (
            self._measure_text(scene.text[start:] + "n" * n_lookahead, size) > max_width
            and scene.text[start:]
        ):
            start += 1
        text, n_correct = scene.text[start:], len(scene.text) - start
        if scene.target_text:
            target_text = scene.target_text[start : start + _MAX_LINE_LENGTH]
            while self._measure_text(target_text, size) > max_width:
                target_text = target_text[:-1]
            self._draw_text(target_text, x, y - 3.3, size, _MUTED_TEXT, "lm")
            y, n_correct = (
                y + 3.2,
                max(n for n in range(n_correct + 1) if target_text.startswith(text[:n])),
            )
        self._draw_text(text[:n_correct], x, y, size, _TEXT_COLOUR, "lm")
        self._draw_text(
            text[n_correct:], x + self._measure_text(text[:n_correct], size), y, size, _ALERT, "lm"
        )
        cursor_x = x + self._measure_text(text, size) + 0.5
        self._draw_rounded_box(
            Box(cursor_x, y - 0.55 * size, cursor_x + 0.45, y + 0.55 * size), _CUE, 0.2
        )

    def _draw_keys(self, scene: Keyboard, lit_image: Image.Image) -> dict[object, Box]:
        """Draw the dark keys, and the lit keys into `lit_image`. Return their boxes in pixels."""
        area = _shrink_box(Box(_MARGIN, _KEYS_TOP, self._width - _MARGIN, 100 - _MARGIN), -_GAP)
        area, boxes = area._replace(top=_KEYS_TOP), {}
        for label, cell in compute_key_layout(list(scene.captions)).items():
            key_area = _map_into_area(cell, area)
            excess_height = (
                max(key_area.bottom - key_area.top - (key_area.right - key_area.left), 0) / 2
            )
            key_area = key_area._replace(
                top=key_area.top + excess_height, bottom=key_area.bottom - excess_height
            )
            boxes[label] = box = self._to_pixels(key_area)
            size = int(box.right - box.left), int(box.bottom - box.top)
            corner = _to_integer_box(box)[:2]
            fill, text_colour = (
                (_PANEL, _KEY) if label in scene.disabled_keys else (_KEY, _TEXT_COLOUR)
            )
            fill = _SELECTED_COLOUR if label == scene.selected_key else fill
            caption, is_cued = scene.captions[label], label == scene.cued_key
            self._image.paste(self._get_key_tile(size, caption, fill, text_colour, is_cued), corner)
            lit_image.paste(
                self._get_key_tile(size, caption, self._lit_colour, _TEXT_COLOUR, is_cued), corner
            )
        return boxes

    def _render_key_tile(
        self, size: tuple[int, int], caption: str, fill: Colour, text_colour: Colour, is_cued: bool
    ) -> Image.Image:
        """Render a key with its surrounding gap."""
        tile, unit = Image.new("RGBA", size, _BACKGROUND), self._pixels_per_unit
        for inset, colour in [(0, _CUE), (0.55, _BACKGROUND)] * is_cued + [(_GAP, fill)]:
            box = _shrink_box(Box(0, 0, *size), round(inset * unit))
            _fill_rounded_box(tile, box, colour, (_CORNER_RADIUS + _GAP - inset) * unit)
        width, height = size[0] / unit, size[1] / unit
        font_size = min(height * (0.42 if len(caption) == 1 else 0.33), 10)
        font = self._get_font(self._fit_font_size(caption, font_size, 0.85 * (width - 3 * _GAP)))
        # An outline keeps the caption legible; alternating its colour would blur to grey.
        outline = math.ceil(0.09 * font.size) * (fill == self._lit_colour)
        centre = size[0] / 2, size[1] / 2
        ImageDraw.Draw(tile).text(
            centre,
            _to_single_line(caption),
            text_colour,
            font,
            "mm",
            stroke_width=outline,
            stroke_fill=_KEY,
        )
        return tile

    def _draw_electrode_dot(
        self, x: float, y: float, radius: float, electrode: ElectrodeStatus
    ) -> None:
        """Draw a circle, or a square for a fault, so that colour is not the only cue."""
        colour = (
            _ALERT if electrode.fault else _KEY if math.isnan(electrode.microvolts) else _OK_COLOUR
        )
        self._draw_rounded_box(
            _shrink_box(Box(x, y, x, y), -radius), colour, 0 if electrode.fault else radius
        )

    def _draw_rounded_box(self, box: Box, colour: Colour, radius: float) -> None:
        _fill_rounded_box(self._image, self._to_pixels(box), colour, radius * self._pixels_per_unit)

    def _draw_text(
        self, text: str, x: float, y: float, size: float, text_colour: Colour, anchor: str
    ) -> None:
        position = x * self._pixels_per_unit, y * self._pixels_per_unit
        self._draw.text(position, _to_single_line(text), text_colour, self._get_font(size), anchor)

    def _wrap_text(self, text: str, size: float, max_width: float) -> list[str]:
        lines: list[str] = []
        for word in text.split():
            if lines and self._measure_text(f"{lines[-1]} {word}", size) <= max_width:
                word = f"{lines.pop()} {word}"
            lines.append(word)
        return lines

    def _fit_font_size(self, text: str, size: float, max_width: float) -> float:
        return min(size, size * max_width / max(self._measure_text(text, size), 1e-9))

    def _measure_text(self, text: str, size: float) -> float:
        return self._get_font(size).getlength(_to_single_line(text)) / self._pixels_per_unit

    def _open_font(self, size: float) -> ImageFont.FreeTypeFont:
        try:
            return ImageFont.truetype(str(self._font_path), max(size * self._pixels_per_unit, 2))
        except OSError as error:
            raise ParameterError(
                f"{self._font_path} is not a font. Expected a .ttf or .otf file.", parameter="font"
            ) from error

    def _to_pixels(self, box: Box) -> Box:
        return Box(*(round(edge * self._pixels_per_unit) for edge in box))


def _to_single_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def _map_into_area(cell: Box, area: Box) -> Box:
    origins, spans = area[:2] * 2, (area.right - area.left, area.bottom - area.top) * 2
    return Box(
        *(
            origin + fraction * span
            for origin, fraction, span in zip(origins, cell, spans, strict=True)
        )
    )


def _shrink_box(box: Box, inset: float) -> Box:
    return Box(box.left + inset, box.top + inset, box.right - inset, box.bottom - inset)


def _to_integer_box(box: Box) -> tuple[int, int, int, int]:
    return int(box.left), int(box.top), int(box.right), int(box.bottom)


def _fill_rounded_box(image: Image.Image, box: Box, colour: Colour, radius: float) -> None:
    left, top, right, bottom = _to_integer_box(box)
    image.paste(
        colour, (left, top), _build_rounded_mask(max(right - left, 1), max(bottom - top, 1), radius)
    )


@lru_cache(64)
def _build_rounded_mask(width: int, height: int, radius: float) -> Image.Image:
    mask = Image.new("L", (width * _SUPERSAMPLING, height * _SUPERSAMPLING))
    corners = 0, 0, mask.width - 1, mask.height - 1
    ImageDraw.Draw(mask).rounded_rectangle(corners, radius * _SUPERSAMPLING, 255)
    return mask.reduce(_SUPERSAMPLING)
