"""Carrying depth from view to view: to find which views overlap, and whether a scene is sound."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from whatwhere.geometry import cameras

_N_PAIRS = 24
_GOOD, _BAD = 0.01, 0.08
"""Median errors, as a share of the depth."""


@dataclass(frozen=True)
class Cloud:
    """A scene's small depth maps, (n, H, W), with their intrinsics and poses."""

    depth: Tensor
    intrinsics: Tensor
    poses: Tensor

    def _carried(self, source: Tensor, target: Tensor, step: int) -> tuple[Tensor, Tensor]:
        points = cameras.unproject(self.depth[source], self.intrinsics[source])[..., ::step, :]
        move = (self.poses[target].inverse() @ self.poses[source]).float()
        return cameras.transform(move, points), points[..., 2] > 0

    def overlap(self) -> Tensor:
        """(n, n): the smaller of the two shares of one view's surface that the other sees."""
        every, rows = torch.arange(len(self.depth)), []
        for view in every:
            points, valid = self._carried(view, every, 41)
            rows.append(
                (cameras.is_seen(points, self.depth, self.intrinsics) & valid).sum(dim=1)
                / valid.sum().clamp(min=1)
            )
        shares = torch.stack(rows)
        return torch.minimum(shares, shares.T)

    def _telling_pairs(self) -> tuple[Tensor, Tensor]:
        """Views about 0.2 radians apart: close enough to overlap, yet far enough to show a fault."""
        source = torch.linspace(0, len(self.poses) - 1, min(_N_PAIRS, len(self.poses))).long()
        turn = (
            torch.cdist(self.poses[source, :3, :3].flatten(1), self.poses[:, :3, :3].flatten(1))
            / 2**0.5
        )
        shift = torch.cdist(self.poses[source, :3, 3], self.poses[:, :3, 3])
        misfit = (
            turn
            + shift / max(float(self.depth[self.depth > 0].median()), float(shift.median()))
            - 0.2
        ).abs()
        misfit[torch.arange(len(source)), source] = torch.inf
        return source, misfit.argmin(dim=1)

    def reprojection_error(self, pairs: tuple[Tensor, Tensor]) -> tuple[float, float]:
        """The median, in metres and as a share of the depth; infinite if nothing lands in view."""
        points, valid = self._carried(*pairs, 3)
        error = cameras.depth_error(points, self.depth[pairs[1]], self.intrinsics[pairs[1]]).where(
            valid, torch.nan
        )
        landed = error.isfinite().sum(dim=1) > 0.1 * valid.sum(dim=1)
        if landed.float().mean() < 0.25:
            return torch.inf, torch.inf
        absolute, relative = (
            float(e[landed].nanmedian(dim=1).values.median())
            for e in (error, error / points[..., 2])
        )
        return absolute, relative

    def _mended(self) -> Iterator[tuple[str, Cloud]]:
        yield (
            "its poses seem to be world to camera, and must be camera to world",
            replace(self, poses=self.poses.inverse()),
        )
        flip = torch.diag(self.poses.new_tensor([1, -1, -1, 1]))
        yield (
            "its cameras seem to have y up and z backward, and must have y down and z forward",
            replace(self, poses=self.poses @ flip),
        )
        for factor in (5, 1 / 5, 10, 1 / 10, 100, 1 / 100, 1000, 1 / 1000):
            yield (
                f"its depth seems to be in other units, {1 / factor:g} times too large "
                "for its poses",
                replace(self, depth=self.depth * factor),
            )
        for factor in (0.25, 0.35, 0.5, 0.7, 1.4, 2, 2.8, 4):
            scale = self.intrinsics.new_tensor([[factor, 1, 1], [1, factor, 1], [1, 1, 1]])
            yield (
                f"its intrinsics seem wrong: focal lengths {factor:g} times as long fit better",
                replace(self, intrinsics=self.intrinsics * scale),
            )

    def fault(self) -> str:
        """The likely cause if the views do not agree with each other, or nothing."""
        middle = self.intrinsics[:, :2, 2] / self.intrinsics.new_tensor(self.depth.shape[:0:-1])
        if (middle - 0.5).abs().max() > 0.2 or (self.intrinsics[:, 0, 0] <= 0).any():
            return (
                "its intrinsics put the principal point far from the middle, and seem to be for "
                "another image size"
            )
        pairs = self._telling_pairs()
        error = self.reprojection_error(pairs)[1]
        if error > _GOOD:
            best, cause = min(
                (cloud.reprojection_error(pairs)[1], cause) for cause, cloud in self._mended()
            )
            if best < min(error / 2, _BAD):
                return cause
        if not 0.05 < (usual := float(self.depth[self.depth > 0].median())) < 200:
            return f"its usual depth is {usual:g} m, so its depth seems to be in other units"
        return (
            "its depth, poses and intrinsics do not agree with each other"
            if _BAD < error < torch.inf
            else ""
        )
