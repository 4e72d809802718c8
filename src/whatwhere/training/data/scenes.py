"""One posed RGB-D scene from disk: its usable views, and which of them overlap."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from whatwhere._storage.cache import Cache
from whatwhere._storage.hashing import digest, file_digest
from whatwhere._utils.arrays import BoolArray
from whatwhere._utils.errors import InputError
from whatwhere._utils.parallel import thread_map
from whatwhere.geometry import cameras
from whatwhere.training.data.rgbd_checks import DepthMaps
from whatwhere.training.data.rgbd_layouts import View

MAX_VIEWS = 400
MIN_OVERLAP = 0.3
MAX_OVERLAP = 0.95
_CHECK_SHAPE = (120, 160)


@dataclass(frozen=True)
class Scene:
    """The views that have a pose and depth, and counts of those that were left out."""

    path: Path
    digest: str
    views: list[View]
    paired: BoolArray
    """(n_views, n_views): whether two overlap enough, yet are not nearly the same."""
    error: float
    """The median error of depth reprojected into the next view, in metres."""
    n_without_pose: int
    n_without_depth: int
    n_thinned_out: int

    def part(self, kept: slice) -> Scene:
        return replace(self, views=self.views[kept], paired=self.paired[kept, kept])


def open_scene(path: Path, listed: list[View], cache: Cache) -> Scene:
    """Thin a scan out and pair its views, refusing one whose views do not agree."""
    posed = [view for view in listed if _has_pose(view)]
    views = posed[:: max(1, math.ceil(len(posed) / MAX_VIEWS))]
    files = dict.fromkeys(file for view in views for file in view.files)
    geometry = [[view.pose.tolist(), view.intrinsics.tolist()] for view in views]
    key = digest("scene-1", thread_map(file_digest, files), geometry)
    checked = cache.arrays(key, lambda: _check(path, views))
    paired = (checked["overlap"] >= MIN_OVERLAP) & (checked["overlap"] <= MAX_OVERLAP)
    np.fill_diagonal(paired, False)
    return Scene(
        path=path,
        digest=key,
        views=[views[index] for index in checked["usable"]],
        paired=paired,
        error=float(checked["error"][0]),
        n_without_pose=len(listed) - len(posed),
        n_without_depth=len(views) - len(checked["usable"]),
        n_thinned_out=len(posed) - len(views),
    )


def resized_depth(view: View, shape: tuple[int, int]) -> tuple[Tensor, Tensor]:
    """Read a view's depth at another shape, with the intrinsics for that shape."""
    depth = torch.from_numpy(view.depth())
    # Averaging would put points in the air between two surfaces.
    resized = functional.interpolate(depth[None, None], shape, mode="nearest-exact")[0, 0]
    intrinsics = cameras.resized(torch.from_numpy(view.intrinsics), depth.shape, shape)
    return resized, intrinsics.float()


def _has_pose(view: View) -> bool:
    return bool(np.isfinite(view.pose).all() and abs(np.linalg.det(view.pose)) > 1e-6)


def _check(path: Path, views: list[View]) -> dict[str, np.ndarray]:
    """Find the "usable" views, their "overlap", and the reprojection "error"."""
    small = thread_map(lambda view: resized_depth(view, _CHECK_SHAPE), views)
    usable = [index for index, (depth, _) in enumerate(small) if (depth > 0).float().mean() > 0.01]
    if len(usable) < 2:
        no_overlap = np.zeros((len(usable), len(usable)))
        return {"usable": np.array(usable, int), "overlap": no_overlap, "error": np.zeros(1)}
    maps = DepthMaps(
        depth=torch.stack([small[index][0] for index in usable]),
        intrinsics=torch.stack([small[index][1] for index in usable]),
        poses=torch.from_numpy(np.stack([views[index].pose for index in usable])),
    )
    earlier = torch.arange(len(usable) - 1)
    error = maps.reprojection_error(earlier, earlier + 1).metres
    fault = maps.fault()
    if fault:
        off = f"by a median of {1000 * error:,.0f} mm" if np.isfinite(error) else "altogether"
        raise InputError(
            f"In {path}, one view's depth reprojected into the next is off {off}; {fault}."
        )
    overlap = maps.overlap().numpy()
    return {"usable": np.array(usable), "overlap": overlap, "error": np.array([error])}
