"""The pyglet and OpenGL adapter. A frame is one draw call, for any number of lit keys."""

import sys
from enum import Enum, auto
from importlib import import_module
from importlib.util import find_spec

import numpy as np
from numpy.typing import NDArray

from inion.core.errors import InionError, import_optional
from inion.display.scenes import Box, RenderedScene

_VERTEX_SHADER = """#version 330 core
in vec3 corner;  // x and y as fractions of the screen from its top left; z is 1 for the lit image
out vec2 uv;
void main() {
    gl_Position = vec4(2 * corner.x - 1, 1 - 2 * corner.y, 0, 1);
    uv = vec2(corner.x, (corner.y + corner.z) / 2);
}"""
_FRAGMENT_SHADER = """#version 330 core
in vec2 uv;
out vec4 colour;
uniform sampler2D atlas;
void main() { colour = texture(atlas, uv); }"""


class InputEvent(Enum):
    """A key press, or a request to close the window."""

    ESCAPE = auto()
    ENTER = auto()
    SPACE = auto()
    CLOSE = auto()


class Window:
    """An OpenGL window, full-screen without a `size`. Use it only on the thread that opened it."""

    def __init__(self, size: tuple[int, int] | None, offscreen: bool, screen: int = 1) -> None:
        pyglet = import_optional("pyglet", extra="speller")
        # PyTorch's CUDA builds import Triton on first use. If Mesa has loaded its own LLVM by then,
        # the symbols of the two copies collide, and that import is a segmentation fault.
        if find_spec("triton"):
            import_module("triton")
        pyglet.options.headless = offscreen and sys.platform == "linux"
        pyglet.options.debug_gl = pyglet.options.shadow_window = False
        try:
            self._gl = gl = import_module("pyglet.gl")
            screens = pyglet.display.get_display().get_screens()
            self.native = pyglet.window.Window(
                *size or (),
                caption="Inion",
                fullscreen=not size,
                visible=not offscreen,
                screen=screens[screen - 1],
                config=gl.Config(double_buffer=True, red_size=8, alpha_size=8),
            )
        except Exception as error:  # the exception type depends on the platform
            raise InionError(
                f"Cannot open a window with OpenGL 3.3 on screen {screen} ({error}). Without a "
                "display, try --simulate TEXT --offscreen. Debian and Ubuntu need: apt install "
                "libgl1 libegl1 libglu1-mesa libgl1-mesa-dri"
            ) from error
        self.size: tuple[int, int] = tuple(self.native.get_framebuffer_size())
        self._events: list[InputEvent] = []
        self._drawn_quads: list[int] = []  # first vertices of the quads in the back buffer
        keys = import_module("pyglet.window.key")
        self._key_events = {keys.ESCAPE: InputEvent.ESCAPE, keys.SPACE: InputEvent.SPACE}
        self._key_events |= dict.fromkeys((keys.ENTER, keys.NUM_ENTER), InputEvent.ENTER)
        self.native.push_handlers(on_key_press=self._handle_key_press, on_close=self._handle_close)
        self.native.set_mouse_visible(bool(size))
        shaders = import_module("pyglet.graphics.shader")
        self._program = shaders.ShaderProgram(
            shaders.Shader(_VERTEX_SHADER, "vertex"), shaders.Shader(_FRAGMENT_SHADER, "fragment")
        )
        self._texture = pyglet.image.Texture.create(
            self.size[0], 2 * self.size[1], min_filter=gl.GL_NEAREST, mag_filter=gl.GL_NEAREST
        )
        array, self._vertex_buffer = gl.GLuint(), gl.GLuint()
        gl.glGenVertexArrays(1, array)
        gl.glBindVertexArray(array)
        gl.glGenBuffers(1, self._vertex_buffer)
        gl.glBindBuffer(gl.GL_ARRAY_BUFFER, self._vertex_buffer)
        location = self._program.attributes["corner"]["location"]
        gl.glVertexAttribPointer(location, 3, gl.GL_FLOAT, False, 0, 0)
        gl.glEnableVertexAttribArray(location)
        self._program.use()

    def poll_events(self) -> list[InputEvent]:
        """Return the input events since the last call."""
        self.native.dispatch_events()
        events, self._events = self._events, []
        return events

    def load_scene(self, rendered_scene: RenderedScene) -> None:
        """Upload a scene's texture and the vertices of its quads."""
        gl, (width, height) = self._gl, self.size
        layout = gl.GL_RGBA, gl.GL_UNSIGNED_BYTE
        gl.glTexSubImage2D(
            gl.GL_TEXTURE_2D, 0, 0, 0, width, 2 * height, *layout, rendered_scene.pixels
        )
        boxes = [
            Box(0, 0, width, height),
            *rendered_scene.key_boxes.values(),
            rendered_scene.photodiode_box,
        ]
        corners = [
            (x / width, y / height, index > 0)
            for index, box in enumerate(boxes)
            for x in (box.left, box.right)
            for y in (box.top, box.bottom)
        ]
        data = np.array(corners, np.float32).tobytes()
        gl.glBindBuffer(gl.GL_ARRAY_BUFFER, self._vertex_buffer)  # pyglet rebinds it on a resize
        gl.glBufferData(gl.GL_ARRAY_BUFFER, len(data), data, gl.GL_STATIC_DRAW)
        self._drawn_quads = []

    def draw_frame(self, is_lit: NDArray[np.bool_]) -> None:
        """Draw a frame. `is_lit` is `(n_keys + 1,)`, ending with the photodiode patch, or empty."""
        first_vertices = [0, *(4 + 4 * np.flatnonzero(is_lit)).tolist()]
        if first_vertices == self._drawn_quads:  # only with a virtual clock, which never flips
            return
        self._drawn_quads, gl, array_type = (
            first_vertices,
            self._gl,
            self._gl.GLint * len(first_vertices),
        )
        counts = array_type(*[4] * len(first_vertices))
        gl.glMultiDrawArrays(
            gl.GL_TRIANGLE_STRIP, array_type(*first_vertices), counts, len(first_vertices)
        )

    def read_pixels(self, box: Box) -> NDArray[np.uint8]:
        """Return `(height, width, 3)` RGB pixels from the back buffer."""
        gl, (left, top, right, bottom) = self._gl, map(int, box)
        pixels = np.empty((bottom - top, right - left, 4), np.uint8)
        region = left, self.size[1] - bottom, right - left, bottom - top
        gl.glReadPixels(*region, gl.GL_RGBA, gl.GL_UNSIGNED_BYTE, pixels.ctypes.data)
        return pixels[::-1, :, :3]

    def flip(self) -> None:
        """Swap the buffers, and block until the frame is shown.

        A swap is only queued until its buffer is needed, so this draws a point to force it.
        """
        self.native.flip()
        self._drawn_quads = []
        self._gl.glDrawArrays(self._gl.GL_POINTS, 0, 1)
        self._gl.glFinish()

    def close(self) -> None:
        self.native.close()

    def _handle_key_press(self, symbol: int, modifiers: int) -> bool:
        if symbol in self._key_events:
            self._events.append(self._key_events[symbol])
        return True  # otherwise pyglet closes the window on Escape

    def _handle_close(self) -> bool:
        self._events.append(InputEvent.CLOSE)
        return True
