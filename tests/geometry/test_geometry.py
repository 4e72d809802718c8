import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from whatwhere.geometry import cameras, grids
from whatwhere.training.data.views import WorldViews
from whatwhere.world.scenes import poses

seeds = st.integers(0, 10**6)


def pose(rng, turn=3.0, shift=2.0):
    rotation = Rotation.from_rotvec(rng.uniform(-turn, turn, 3)).as_matrix()
    return torch.from_numpy(poses(rotation, rng.uniform(-shift, shift, 3)))


@given(seeds)
def test_unprojecting_and_projecting_is_a_round_trip(seed):
    rng = np.random.default_rng(seed)
    depth = torch.from_numpy(rng.uniform(0.2, 9, (5, 7)))
    fx, fy, cx, cy = rng.uniform(2, 9, 4)
    intrinsics = torch.tensor([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])
    points = cameras.unproject(depth, intrinsics)
    np.testing.assert_allclose(
        points[7 * 2 + 3], depth[2, 3].item() * np.array([(3 - cx) / fx, (2 - cy) / fy, 1])
    )
    np.testing.assert_allclose(
        cameras.project(points, intrinsics), np.indices((5, 7))[::-1].reshape(2, -1).T, atol=1e-9
    )
    assert cameras.depth_error(points, depth, intrinsics).max() < 1e-9
    larger = cameras.project(points, cameras.resized(intrinsics, (5, 7), (15, 14)))
    np.testing.assert_allclose(larger[0], [0.5, 1], atol=1e-9)


@given(seeds)
def test_poses_compose_and_invert(seed):
    rng = np.random.default_rng(seed)
    a = pose(rng)
    b = pose(rng)
    points = torch.from_numpy(rng.normal(size=(9, 3)))
    np.testing.assert_allclose(
        cameras.transform(a, points),
        Rotation.from_matrix(a[:3, :3].numpy()).apply(points.numpy()) + a[:3, 3].numpy(),
    )
    torch.testing.assert_close(
        cameras.transform(a @ b, points), cameras.transform(a, cameras.transform(b, points))
    )
    torch.testing.assert_close(cameras.transform(a.inverse(), cameras.transform(a, points)), points)


@given(seeds)
def test_a_warp_moves_a_grid_with_its_points_and_back(seed):
    move = pose(np.random.default_rng(seed), shift=0.1)[None]
    at = grids.centres(12, move)[None]
    grid = at.mT.reshape(1, 3, 12, 12, 12)
    inner = at.norm(dim=-1) < 0.5
    moved = grids.warp(grid, move)
    torch.testing.assert_close(grids.sample(moved, cameras.transform(move, at))[inner], at[inner])
    torch.testing.assert_close(grids.warp(moved, move.inverse()).flatten(2).mT[inner], at[inner])


def test_a_point_lands_in_its_voxel_with_its_colour():
    depth = torch.zeros(1, 8, 8)
    depth[0, 1, 6] = 3.0
    colour = torch.zeros(1, 3, 8, 8)
    colour[0, 0, :4, 4:] = 1
    intrinsics = cameras.from_field_of_view(60, 8, 8)[None]
    grid = grids.voxelize(
        colour,
        depth,
        intrinsics,
        grids.cube_at(torch.tensor([[0, 0, 2.1]]), torch.tensor([4.0])),
        16,
    )
    # The point is at x = 1.08, y = -1.08, z = 3, and a voxel is 0.25 wide.
    assert grid[0, 0].nonzero().tolist() == [[11, 3, 12]]
    assert grid[0, :, 11, 3, 12].tolist() == [1, 0.5, -0.5, -0.5]


def test_two_views_fill_the_same_voxels_with_the_same_colours_and_rays_cross_only_air():
    views = WorldViews().draw(np.random.default_rng(0), 2, 128, held_out=False)
    cubes = grids.cube_at(*grids.fit(views.depth, views.intrinsics, tight=False))[0] @ views.poses
    a, b = grids.voxelize(views.colour, views.depth, views.intrinsics, cubes, 48)
    both = (a[0] * b[0]) > 0
    assert both.sum() > 0.35 * a[0].sum()
    assert (a - b)[1:, both].abs().median() < 0.02
    occupied, crossed = grids.occupied_and_free(views.depth, views.intrinsics, cubes, 16)
    assert (occupied[0] & crossed[1] & ~occupied[1]).sum() < 0.1 * occupied[0].sum()
