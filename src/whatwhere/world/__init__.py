"""A generated 3D world, and a simulated cortex that looks at it."""

from whatwhere.world.render import Rendering, render
from whatwhere.world.scenes import SHAPES, TEXTURES, Scenes, sample_scenes

__all__ = ["SHAPES", "TEXTURES", "Rendering", "Scenes", "render", "sample_scenes"]
