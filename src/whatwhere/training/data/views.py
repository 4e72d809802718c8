"""Sets of overlapping RGB-D views, from scenes on disk or from the generated world."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional

from whatwhere._storage.cache import Cache
from whatwhere._storage.hashing import digest, file_digest
from whatwhere._utils.arrays import BoolArray, FloatArray, IntArray
from whatwhere._utils.errors import InputError
from whatwhere._utils.parallel import thread_map
from whatwhere._utils.progress import progress_bar
from whatwhere._utils.vocabulary import WORLD
from whatwhere.geometry import cameras
from whatwhere.training.data.rgbd_checks import Cloud
from whatwhere.training.data.rgbd_layouts import View, find_scenes
from whatwhere.training.data.video_folder import HELD_OUT_SHARE, held_out_groups
from whatwhere.world.render import render
from whatwhere.world.scenes import poses, sample_scenes

MAX_VIEWS = 400
OVERLAP = (0.3, 0.95)
_CHECK_SHAPE = (120, 160)


class Views(NamedTuple):
    """Every field's leading axes are the same: the view, and perhaps the sample before it."""

    colour: Tensor
    """(3, H, W) from 0 to 1."""
    depth: Tensor
    intrinsics: Tensor
    poses: Tensor
    """From each camera to the first."""


class ViewSource(Protocol):
    digest: str
    notes: list[str]

    def draw(self, rng: np.random.Generator, n_views: int, size: int, *, held_out: bool) -> Views:
        """`n_views` of one scene, `size` pixels square. Each overlaps the last."""


def open_views(data: str, cache: Cache | None = None) -> ViewSource:
    return WorldViews() if data == WORLD else FolderViews(Path(data).expanduser())


class WorldViews:
    def __init__(self) -> None:
        self.digest, self.notes = WORLD, list[str]()

    @staticmethod
    def _cameras(rng: np.random.Generator, n: int) -> FloatArray:
        turns = Rotation.from_euler("YX", rng.uniform(-1, 1, (n, 2)) * [0.35, 0.15]).as_matrix()
        return poses(turns, rng.uniform(-1, 1, (n, 3)) * [0.8, 0.4, 0.5])

    @classmethod
    def stills(cls, rng: np.random.Generator, n: int, share: slice, size: int) -> Tensor:
        """uint8 (n_in_share, 3, size, size): one view of each scene, placed as `draw` places them."""
        scenes, placed = sample_scenes(n, int(rng.integers(2**62))), cls._cameras(rng, n)
        return torch.from_numpy(
            render(scenes[share], size=size, cameras=placed[share, None]).colour[:, 0]
        ).movedim(-1, 1)

    def draw(self, rng: np.random.Generator, n_views: int, size: int, *, held_out: bool) -> Views:
        scene = sample_scenes(1, int(rng.integers(2**62)))
        placed = self._cameras(rng, n_views)
        seen = render(scene, size=size, cameras=placed[None])
        return Views(
            torch.from_numpy(seen.colour[0]).movedim(-1, 1) / 255,
            torch.from_numpy(seen.depth[0]),
            torch.from_numpy(seen.intrinsics).float().expand(n_views, 3, 3),
            torch.from_numpy(np.linalg.inv(placed[0]) @ placed).float(),
        )


def _depth_at(view: View, shape: tuple[int, int]) -> tuple[Tensor, Tensor]:
    """By nearest neighbour: averaging would put points in the air between two surfaces."""
    depth = torch.from_numpy(view.depth())
    small = functional.interpolate(depth[None, None], shape, mode="nearest-exact")[0, 0]
    return small, cameras.resized(torch.from_numpy(view.intrinsics), depth.shape, shape).float()


@dataclass(frozen=True)
class Scene:
    path: Path
    views: list[View]
    paired: BoolArray
    """(n_views, n_views): whether two overlap enough, yet are not nearly the same."""
    error: float
    """The median error of depth carried into the next view, in metres."""

    def part(self, kept: slice) -> Scene:
        return replace(self, views=self.views[kept], paired=self.paired[kept, kept])


class FolderViews:
    """Whole scenes are held out; or the end of the only one, after a gap."""

    def __init__(self, root: Path) -> None:
        if not root.exists() or not (found := list(find_scenes(root))):
            raise InputError(
                f"{root} holds no posed RGB-D scene in a known layout (7-Scenes, TUM, "
                "ScanNet, or .npz)."
            )
        self.notes: list[str] = []
        self._digests: list[str] = []
        self._counts = dict.fromkeys(("all", "lost", "empty", "thinned"), 0)
        self.scenes = []
        with progress_bar("Checking scenes", len(found)) as progress:
            for path, views in found:
                if scene := self._scene(path, views()):
                    self.scenes.append(scene)
                progress.update()
        if len(self.scenes) == 1:
            n = len(self.scenes[0].views)
            cut = n - max(4, round(HELD_OUT_SHARE * n))
            self.training, self.validation = (
                [self.scenes[0].part(s)]
                for s in (slice(max(cut - 1 - n // 20, 0)), slice(max(cut, 0), n))
            )
        else:
            held = held_out_groups([len(scene.views) for scene in self.scenes])
            self.training, self.validation = (
                [s for i, s in enumerate(self.scenes) if (i in held) == side]
                for side in (False, True)
            )
        self._anchors = [
            [(s, i) for s in side for i in np.flatnonzero(s.paired.any(axis=1))]
            for side in (self.training, self.validation)
        ]
        if not all(self._anchors):
            raise InputError(
                f"{root} has too few overlapping views to train on some and hold out others. "
                f"{' '.join(self.notes)}".strip()
            )
        self.digest, counts = digest(self._digests), self._counts
        self.notes.append(
            f"{sum(len(s.views) for s in self.scenes):,} of {counts['all']:,} views are used, with "
            f"{sum(len(s.views) for s in self.validation):,} held out; {counts['lost']:,} have a "
            f"lost pose and {counts['empty']:,} no depth"
            + f", and {counts['thinned']:,} are thinned out of long scans"
            * (counts["thinned"] > 0)
            + ". Reprojection is off by a median of "
            f"{1000 * np.median([s.error for s in self.scenes]):.0f} mm."
        )

    def _scene(self, path: Path, listed: list[View]) -> Scene | None:
        posed = [
            view
            for view in listed
            if np.isfinite(view.pose).all() and abs(np.linalg.det(view.pose)) > 1e-6
        ]
        views = posed[:: max(1, -(-len(posed) // MAX_VIEWS))]
        files = thread_map(
            file_digest, dict.fromkeys(file for view in views for file in view.files)
        )
        key = digest(
            "scene-1", files, [[view.pose.tolist(), view.intrinsics.tolist()] for view in views]
        )
        found = Cache().arrays(key, lambda: _examine(path, views))
        usable: IntArray = found["usable"]
        for name, count in zip(
            self._counts,
            (
                len(listed),
                len(listed) - len(posed),
                len(views) - len(usable),
                len(posed) - len(views),
            ),
            strict=True,
        ):
            self._counts[name] += count
        paired = (
            (found["overlap"] >= OVERLAP[0])
            & (found["overlap"] <= OVERLAP[1])
            & ~np.eye(len(usable), dtype=bool)
        )
        if not paired.any():
            self.notes.append(
                f"{path} is left out: no two of its views overlap by {OVERLAP[0]:.0%} to "
                f"{OVERLAP[1]:.0%}."
            )
            return None
        self._digests.append(key)
        return Scene(path, [views[index] for index in usable], paired, float(found["error"][0]))

    def draw(self, rng: np.random.Generator, n_views: int, size: int, *, held_out: bool) -> Views:
        scene, last = self._anchors[held_out][rng.integers(len(self._anchors[held_out]))]
        others = np.resize(rng.permutation(np.flatnonzero(scene.paired[last])), n_views - 1)
        views = [scene.views[index] for index in (*others, last)]
        images = (torch.from_numpy(view.colour()).movedim(-1, 0)[None] for view in views)
        colour = torch.cat(
            [
                functional.interpolate(image, size, mode="bilinear", antialias=True)
                for image in images
            ]
        )
        depth, intrinsics = map(
            torch.stack, zip(*(_depth_at(view, (size, size)) for view in views), strict=True)
        )
        relative = np.linalg.inv(views[0].pose) @ np.stack([view.pose for view in views])
        return Views(colour / 255, depth, intrinsics, torch.from_numpy(relative).float())


def _examine(path: Path, views: list[View]) -> dict[str, np.ndarray]:
    small = thread_map(lambda view: _depth_at(view, _CHECK_SHAPE), views)
    usable = [index for index, (depth, _) in enumerate(small) if (depth > 0).float().mean() > 0.01]
    if len(usable) < 2:
        return {
            "usable": np.array(usable, int),
            "overlap": np.zeros((len(usable),) * 2),
            "error": np.zeros(1),
        }
    depth, intrinsics = map(torch.stack, zip(*(small[index] for index in usable), strict=True))
    cloud = Cloud(
        depth, intrinsics, torch.from_numpy(np.stack([views[index].pose for index in usable]))
    )
    earlier = torch.arange(len(usable) - 1)
    error = cloud.reprojection_error((earlier, earlier + 1))[0]
    if fault := cloud.fault():
        off = f"by a median of {1000 * error:,.0f} mm" if np.isfinite(error) else "altogether"
        raise InputError(
            f"In {path}, one view's depth carried into the next is off {off}; {fault}."
        )
    return {
        "usable": np.array(usable),
        "overlap": cloud.overlap().numpy(),
        "error": np.array([error]),
    }
