"""Reprojecting depth from view to view: to find which views overlap, and whether a scene is sound."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from whatwhere.geometry import cameras

_N_TEST_PAIRS = 24
_TEST_PAIR_RADIANS = 0.2
"""Views this far apart still overlap, yet show a fault."""
# Median errors, as shares of the depth.
_GOOD_ERROR = 0.01
_BAD_ERROR = 0.08


class ReprojectionError(NamedTuple):
    """A median, which is infinite if too little lands in view."""

    metres: float
    share_of_depth: float


@dataclass(frozen=True)
class DepthMaps:
    """A scene's small depth maps, (n, H, W), with intrinsics (n, 3, 3) and poses (n, 4, 4)."""

    depth: Tensor
    intrinsics: Tensor
    poses: Tensor

    def overlap(self) -> Tensor:
        """(n, n): the smaller of the two shares of one view's surface that the other sees."""
        all_views = torch.arange(len(self.depth))
        rows = []
        for view in all_views:
            points, has_depth = self._reproject(view, all_views, stride=41)
            seen = cameras.is_seen(points, self.depth, self.intrinsics) & has_depth
            rows.append(seen.sum(dim=1) / has_depth.sum().clamp(min=1))
        shares = torch.stack(rows)
        return torch.minimum(shares, shares.T)

    def reprojection_error(self, source: Tensor, target: Tensor) -> ReprojectionError:
        """Compare the points of each source view with the depth of its target view."""
        points, has_depth = self._reproject(source, target, stride=3)
        errors = cameras.depth_error(points, self.depth[target], self.intrinsics[target])
        errors = errors.where(has_depth, torch.nan)  # (n_pairs, n_points)
        lands_in_view = errors.isfinite().sum(dim=1) > 0.1 * has_depth.sum(dim=1)
        if lands_in_view.float().mean() < 0.25:
            return ReprojectionError(torch.inf, torch.inf)

        def median(values: Tensor) -> float:
            return float(values[lands_in_view].nanmedian(dim=1).values.median())

        return ReprojectionError(median(errors), median(errors / points[..., 2]))

    def fault(self) -> str:
        """Name the likely cause if the views do not agree with each other; else return ""."""
        height, width = self.depth.shape[1:]
        principal_point = self.intrinsics[:, :2, 2] / self.intrinsics.new_tensor([width, height])
        if (principal_point - 0.5).abs().max() > 0.2 or (self.intrinsics[:, 0, 0] <= 0).any():
            return (
                "its intrinsics put the principal point far from the middle, and seem to be for "
                "another image size"
            )
        pairs = self._test_pairs()
        error = self.reprojection_error(*pairs).share_of_depth
        if error > _GOOD_ERROR:
            best_error, cause = min(
                (corrected.reprojection_error(*pairs).share_of_depth, cause)
                for cause, corrected in self._corrections()
            )
            if best_error < min(error / 2, _BAD_ERROR):
                return cause
        usual_depth = self._median_depth()
        if not 0.05 < usual_depth < 200:
            return f"its usual depth is {usual_depth:g} m, so its depth seems to be in other units"
        if _BAD_ERROR < error < torch.inf:
            return "its depth, poses and intrinsics do not agree with each other"
        return ""

    def _median_depth(self) -> float:
        return float(self.depth[self.depth > 0].median())

    def _reproject(self, source: Tensor, target: Tensor, stride: int) -> tuple[Tensor, Tensor]:
        """Move every `stride`th point into the target's camera, and mark those that have depth."""
        points = cameras.unproject(self.depth[source], self.intrinsics[source])[..., ::stride, :]
        source_to_target = (self.poses[target].inverse() @ self.poses[source]).float()
        return cameras.transform(source_to_target, points), points[..., 2] > 0

    def _test_pairs(self) -> tuple[Tensor, Tensor]:
        """Choose views along the scan, and for each the one nearest `_TEST_PAIR_RADIANS` away."""
        n_views = len(self.poses)
        source = torch.linspace(0, n_views - 1, min(_N_TEST_PAIRS, n_views)).long()
        rotations = self.poses[:, :3, :3].flatten(1)
        positions = self.poses[:, :3, 3]
        angles = torch.cdist(rotations[source], rotations) / 2**0.5
        distances = torch.cdist(positions[source], positions)
        parallax = distances / max(self._median_depth(), float(distances.median()))
        misfit = (angles + parallax - _TEST_PAIR_RADIANS).abs()
        misfit[torch.arange(len(source)), source] = torch.inf
        return source, misfit.argmin(dim=1)

    def _corrections(self) -> Iterator[tuple[str, DepthMaps]]:
        """Yield each common mistake, and the scene as it would be with that mistake undone."""
        cause = "its poses seem to be world to camera, and must be camera to world"
        yield cause, replace(self, poses=self.poses.inverse())

        cause = "its cameras seem to have y up and z backward, and must have y down and z forward"
        flip = torch.diag(self.poses.new_tensor([1, -1, -1, 1]))
        yield cause, replace(self, poses=self.poses @ flip)

        for factor in (5, 1 / 5, 10, 1 / 10, 100, 1 / 100, 1000, 1 / 1000):
            excess = f"{1 / factor:g} times too large for its poses"
            cause = f"its depth seems to be in other units, {excess}"
            yield cause, replace(self, depth=self.depth * factor)

        for factor in (0.25, 0.35, 0.5, 0.7, 1.4, 2, 2.8, 4):
            cause = f"its intrinsics seem wrong: focal lengths {factor:g} times as long fit better"
            scale = self.intrinsics.new_tensor([[factor, 1, 1], [1, factor, 1], [1, 1, 1]])
            yield cause, replace(self, intrinsics=self.intrinsics * scale)
