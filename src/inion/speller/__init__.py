"""An on-screen keyboard that types from EEG. Only `inion.display.window` needs pyglet."""
