import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

import whatwhere as ww
from whatwhere._storage.cache import open_cache
from whatwhere.training.data.views import FolderViews
from whatwhere.world import render, sample_scenes
from whatwhere.world.scenes import poses

N = 30


def open_folder(root):
    return FolderViews(root, open_cache(True))


@pytest.fixture(scope="module")
def walk():
    steps = np.linspace(-1, 1, N)
    placed = poses(
        Rotation.from_euler("YX", np.outer(steps, [1.6, 0.2])).as_matrix(),
        np.outer(steps, [1.5, 0.2, 0.5]),
    )
    return render(sample_scenes(1, 2), size=160, cameras=placed[None])


def write(folder, walk, layout, *, pose_of=np.array, per_metre=1000, focal=1.0):
    intrinsics = walk.intrinsics * [[focal, 1, 1], [1, focal, 1], [1, 1, 1]]
    colour, depth, placed = walk.colour[0], walk.depth[0], [pose_of(pose) for pose in walk.poses[0]]
    folder.mkdir()
    if layout == "fang":
        rays = np.linalg.inv(intrinsics) @ np.vstack(
            [np.indices((160, 160))[::-1].reshape(2, -1), np.ones(160 * 160)]
        )
        cameras = np.broadcast_to(poses(intrinsics, np.zeros(3)), (N, 4, 4))
        points = rays.T * depth.reshape(N, -1, 1)
        np.savez(
            folder / "room.npz",
            rgb_camXs_raw=colour,
            xyz_camXs_raw=points,
            pix_T_cams_raw=cameras,
            origin_T_camXs_raw=placed,
        )
        return folder
    names = {
        "7-scenes": (
            "frame-{:06}.color.png",
            "frame-{:06}.depth.png",
            "frame-{:06}.pose.txt",
            "camera-intrinsics.txt",
        ),
        "scannet": ("color/{}.png", "depth/{}.png", "pose/{}.txt", "intrinsic/intrinsic_depth.txt"),
        "tum": ("rgb/{}.png", "depth/{}.png", "unused/{}.txt", "camera-intrinsics.txt"),
    }[layout]
    for name in names:
        (folder / name).parent.mkdir(exist_ok=True)
    np.savetxt(
        folder / names[3], poses(intrinsics, np.zeros(3)) if layout == "scannet" else intrinsics
    )
    for index in range(N):
        Image.fromarray(colour[index]).resize(
            (320, 240) if layout == "scannet" else (160, 160)
        ).save(folder / names[0].format(index))
        stored = depth[index] * (5000 if layout == "tum" else per_metre)
        Image.fromarray(stored.round().astype(np.uint16)).save(folder / names[1].format(index))
        np.savetxt(folder / names[2].format(index), placed[index])
    if layout == "tum":
        for kind, late in (("rgb", 0.01), ("depth", 0)):
            (folder / f"{kind}.txt").write_text(
                "# time file\n" + "".join(f"{i + late} {kind}/{i}.png\n" for i in range(N))
            )
        track = [
            [i - 0.004, *pose[:3, 3], *Rotation.from_matrix(pose[:3, :3]).as_quat()]
            for i, pose in enumerate(placed)
        ]
        np.savetxt(folder / "groundtruth.txt", track[::-1], header="time tx ty tz qx qy qz qw")
    return folder


@pytest.mark.parametrize("layout", ["7-scenes", "scannet", "tum", "fang"])
def test_each_layout_gives_the_scene_and_holds_out_its_end(tmp_path, walk, layout):
    source = open_folder(write(tmp_path / "scene", walk, layout))
    (scene,) = source.scenes
    np.testing.assert_allclose([view.pose for view in scene.views], walk.poses[0], atol=1e-6)
    np.testing.assert_allclose(scene.views[12].depth(), walk.depth[0, 12], atol=1e-3)
    assert scene.error < 0.02
    assert (len(source.training[0].views), len(source.validation[0].views)) == (24, 4)
    assert scene.paired[10, 12]
    assert not scene.paired[0, -1]


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"pose_of": np.linalg.inv}, "world to camera"),
        ({"pose_of": lambda pose: pose @ np.diag([1, -1, -1, 1])}, "y up and z backward"),
        ({"per_metre": 5000}, "other units, 5 times too large"),
        ({"focal": 2.0}, "focal lengths 0.5 times"),
    ],
)
def test_a_fault_is_named(tmp_path, walk, fault, cause):
    with pytest.raises(ww.InputError, match=cause):
        open_folder(write(tmp_path / "scene", walk, "7-scenes", **fault))


def test_lost_frames_are_counted_and_intrinsics_are_never_guessed(tmp_path, walk):
    folder = write(tmp_path / "scene", walk, "scannet")
    np.savetxt(folder / "pose/3.txt", np.full((4, 4), -np.inf))
    Image.fromarray(np.zeros((160, 160), np.uint16)).save(folder / "depth/7.png")
    assert "1 have a lost pose and 1 no depth" in open_folder(folder).notes[-1]
    (write(tmp_path / "tum", walk, "tum") / "camera-intrinsics.txt").unlink()
    with pytest.raises(ww.InputError, match="intrinsics are needed"):
        open_folder(tmp_path / "tum")


def test_real_scenes_reproject_within_20_mm_and_whole_scenes_are_held_out(data):
    source = open_folder(data / "rgbd")
    assert [scene.error < 0.02 for scene in source.scenes] == [True] * 3
    assert [len(scene.views) for scene in source.validation] == [15]


def test_real_inverted_poses_are_caught(data, tmp_path):
    for path in (data / "rgbd/kitchen").iterdir():
        if path.name.endswith(".pose.txt"):
            np.savetxt(tmp_path / path.name, np.linalg.inv(np.loadtxt(path)))
        else:
            (tmp_path / path.name).symlink_to(path)
    with pytest.raises(ww.InputError, match="world to camera"):
        open_folder(tmp_path)
