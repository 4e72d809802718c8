import io
import json
import zipfile

import pytest

import whatwhere as ww
from tests.datasets.nwb_files import index, write_nwb
from tests.helpers import command


def test_allen_fetches_only_what_was_asked_and_the_folder_opens(server, tmp_path):
    write_nwb(tmp_path / "server", 1, 1, list(range(12, 24)))
    server.files = {
        f"/{p.parent.name}/{p.name}": p.read_bytes() for p in (tmp_path / "server").glob("*/*")
    }
    records = (
        {"number": 1},
        {"number": 2, "area": "VISl"},
        {"number": 3, "kind": "A"},
        {"number": 4, "depth": 375},
    )
    server.files["/ophys_experiments.json"] = index(*records).encode()
    folder = ww.fetch(
        "allen", tmp_path / "allen", areas=["VISp"], stimulus="natural_scenes", mirror=server.url
    )
    assert sorted(path for path, _ in server.asked) == sorted(server.files)
    assert ww.load_dataset(folder).areas == ["VISp"]


def test_nsd_states_its_terms_and_waits_for_the_agreement(server, tmp_path):
    words = [
        "fetch",
        "nsd",
        "--subjects",
        "subj04",
        "--mirror",
        server.url,
        "--out",
        tmp_path / "nsd",
    ]
    for extra, refusal in ((["--yes"], "--accept-agreement"), (["--accept-agreement"], "--yes")):
        done = command(*words, *extra, "--quiet", input="")
        assert done.returncode == 1
        assert "about 55.0 GB" in done.stderr
        assert "forbids passing any part on" in done.stderr
        assert refusal in done.stderr.splitlines()[-1]
    assert not server.asked


def test_nsd_fetches_one_subject(server, tmp_path, monkeypatch):
    monkeypatch.setattr("whatwhere.fetching.fetch.require_disk", lambda *_, **__: None)
    server.otherwise = b"made up"
    ww.fetch(
        "nsd",
        tmp_path,
        subjects="subj04",
        space="fsaverage",
        accept_agreement=True,
        mirror=server.url,
    )
    assert (
        len(list(tmp_path.glob("nsddata_betas/ppdata/subj04/fsaverage/*/?h.betas_session??.mgh")))
        == 60
    )
    assert all("subj04" in path or "subj" not in path for path, _ in server.asked)


def test_an_archive_unpacks_only_inside_its_folder(server, tmp_path, monkeypatch):
    monkeypatch.setattr("whatwhere.fetching.fetch.require_disk", lambda *_, **__: None)
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr("ucfTrainTestlist/classInd.txt", "1 A")
        archive.writestr("../outside.txt", "no")
    server.otherwise = packed.getvalue()
    ww.fetch("ucf101", tmp_path / "ucf", mirror=server.url)
    assert (tmp_path / "ucf/ucfTrainTestlist/classInd.txt").exists()
    assert not (tmp_path / "outside.txt").exists()


def test_weights_survive_a_cut_connection_and_checksums_are_checked(server, data, tmp_path):
    server.otherwise = (data / "published/cpc_p2.pth.tar").read_bytes()
    server.cut = 2_000_000
    assert (ww.fetch("cpc-2p", mirror=server.url) / "cpc_p2.pth.tar").exists()
    assert len(server.asked) == 2
    for name in ("action-2p", "cifar10"):
        with pytest.raises(ww.InputError, match="wrong checksum"):
            ww.fetch(name, tmp_path, mirror=server.url)


def test_allen_experiments_that_lack_something_do_not_stop_the_rest(server, tmp_path, capsys):
    for number in (1, 2, 3):
        write_nwb(tmp_path / "server", 1, number, list(range(12, 24)), events=number != 1)
    paths = (tmp_path / "server").glob("*/*")
    server.files = {f"/{p.parent.name}/{p.name}": p.read_bytes() for p in paths}
    records = json.loads(index(*({"number": n, "mouse": f"m{n}"} for n in (1, 2, 3, 4))))
    del records[1]["experiment_container"]
    server.files["/ophys_experiments.json"] = json.dumps(records).encode()
    folder = ww.fetch("allen", tmp_path / "allen", mirror=server.url)
    said = capsys.readouterr().err
    assert all(text in said for text in ("without a container: 2", "1_events.npz", "4.nwb"))
    assert list(ww.load_dataset(folder).subjects) == ["m3"]
