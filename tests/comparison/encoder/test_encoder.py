import json
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn.metrics import r2_score
from torch import nn

import whatwhere as ww
from tests.helpers import images, raw, responses_to, small_cnn, write_folder
from whatwhere.cli import app
from whatwhere.comparison.encoder import refit
from whatwhere.comparison.encoding.targets import split_stimuli
from whatwhere.results import page

N = 120
NETWORK_FILE = """
import torch
import whatwhere as ww

def make():
    torch.manual_seed(0)
    return ww.Model(torch.nn.Conv2d(3, 2, 3), size=8)
"""


def network():
    return ww.Model(small_cnn(), size=8, layers=["2", "5"])


def driven_dataset(model, n_units=6, n=N):
    """An area for each layer of `model`, whose units follow that layer."""
    rng = np.random.default_rng(0)
    stimuli = images(n)
    areas = []
    for values in ww.extract(model, stimuli).values():
        flat = values.reshape(n, -1)
        signal = ww.stats.PCA(5).fit_transform(flat) @ rng.normal(size=(5, n_units))
        areas.append(100 + 20 * (signal / signal.std() + 0.3 * rng.normal(size=signal.shape)))
    names = np.repeat([f"area{index}" for index in range(len(areas))], n_units)
    return ww.Dataset.from_arrays(stimuli, np.hstack(areas), areas=names), np.hstack(areas)


def as_tensor(stimuli):
    return torch.tensor(stimuli).movedim(-1, -3) / 255


@pytest.fixture(autouse=True)
def no_figures(request, monkeypatch):
    """They take most of the time of saving."""
    if "report" not in request.node.name:
        monkeypatch.setattr(page, "write_report", lambda *_: None)


@pytest.fixture
def fitted():
    model = network()
    return model, ww.fit_encoder(model, driven_dataset(model)[0])


@pytest.mark.parametrize("n_units", [6, 130])
def test_fitted_on_the_training_stimuli_it_predicts_as_compare_does(n_units, monkeypatch):
    monkeypatch.setattr(refit, "_all_stimuli", lambda subject, *_: subject.train)
    model = network()
    data, responses = driven_dataset(model, n_units)
    compared = ww.compare(model, data, method="encoding")
    encoder = ww.fit_encoder(model, data)
    assert encoder.scores["layer"].tolist() == ["2", "5"]
    pd.testing.assert_frame_equal(encoder.scores, compared.summary[list(encoder.scores)])
    _, test = split_stimuli(data, 0)["subject"]
    predicted = encoder.predict(images(N)[test])["subject"]
    r2 = r2_score(responses[test], predicted, multioutput="raw_values")
    np.testing.assert_allclose(r2, compared.units["r2"], atol=1e-3)


def test_it_is_a_ridge_regression_on_all_stimuli():
    model = network()
    data, responses = driven_dataset(model)
    new = images(7, size=13, seed=1)
    predicted = ww.fit_encoder(model, data).predict(new)["subject"]
    order = np.concatenate(split_stimuli(data, 0)["subject"])
    for layer, units in (("2", slice(6)), ("5", slice(6, None))):
        x, x_new = (
            ww.extract(model, each)[layer].reshape(len(each), -1) for each in (images(N), new)
        )
        pca = ww.stats.PCA().fit(x.astype(float))
        ridge = ww.stats.RidgeCV().fit(pca.transform(x)[order], responses[order, units])
        np.testing.assert_allclose(
            predicted[:, units], ridge.predict(pca.transform(x_new)), atol=0.02
        )


def test_units_keep_their_places_and_those_left_out_are_nan():
    stimuli = images(N + 20, size=2)
    responses = {"a": responses_to(stimuli, 6), "b": responses_to(stimuli, 6, seed=1)}
    truth = {name: values[:, N:].mean(axis=0) for name, values in responses.items()}
    responses["a"][..., 1] = 5
    responses["b"][:, :3, 4] = np.nan
    fitted_on = {name: values[:, :N] for name, values in responses.items()}
    data = ww.Dataset.from_arrays(
        stimuli[:N], fitted_on, areas=["V1", "IT", "V1", "MT", "IT", "IT"]
    )
    encoder = ww.fit_encoder(raw(size=2), data, areas=["IT", "V1"])
    predicted = encoder.predict(stimuli[N:])
    for name, kept in {"a": [0, 2, 4, 5], "b": [0, 1, 2, 5]}.items():
        assert np.flatnonzero(~np.isnan(predicted[name]).any(axis=0)).tolist() == kept
        assert r2_score(truth[name][:, kept], predicted[name][:, kept]) > 0.85
    pixels = as_tensor(stimuli[N:])
    np.testing.assert_allclose(encoder.as_module("b")(pixels), predicted["b"], atol=1e-4)
    both = np.hstack(list(predicted.values()))
    np.testing.assert_allclose(encoder.as_module()(pixels), both, atol=1e-4)


def test_a_movie_is_fitted_on_every_block(monkeypatch):
    frames = images(N, size=2)
    data = ww.Dataset.from_arrays(frames[None], responses_to(frames, 3), block_frames=1)
    seen = []
    fit_map = refit._fit_map
    monkeypatch.setattr(refit, "_fit_map", lambda *given: seen.append(given[2]) or fit_map(*given))
    ww.fit_encoder(raw(size=2), data)
    assert seen[0][0].stimuli.tolist() == list(range(N))


@pytest.mark.parametrize("declared", [{}, {"z_score": True, "fit": "pad", "channel_order": "BGR"}])
@pytest.mark.parametrize("shape", [(8, 8), (21, 13)])
def test_the_module_equals_predict_and_has_the_true_gradient(declared, shape):
    model = replace(network(), **declared)
    encoder = ww.fit_encoder(model, driven_dataset(model)[0])
    new = np.random.default_rng(1).integers(5, 250, size=(3, *shape, 3), dtype=np.uint8)
    module = encoder.as_module().train()
    np.testing.assert_allclose(module(as_tensor(new)), encoder.predict(new)["subject"], atol=2e-3)

    pixels = as_tensor(new[:1]).requires_grad_()
    module(pixels)[0, 7].backward()
    step = 1e-3 * pixels.grad / pixels.grad.abs().max()
    with torch.no_grad():
        rise = (module(pixels + step) - module(pixels - step))[0, 7] / 2
    assert rise.item() == pytest.approx((pixels.grad * step).sum().item(), rel=0.05)
    assert model.module.training
    assert all(weight.grad is None and weight.requires_grad for weight in model.module.parameters())


def test_a_video_models_module_takes_images_and_clips():
    torch.manual_seed(0)
    model = ww.Model(nn.Sequential(nn.Conv3d(3, 2, 2)), size=8, frames=3)
    encoder = ww.fit_encoder(model, driven_dataset(model)[0], readout="pooled")
    module = encoder.as_module()
    for new in (images(2, seed=1), images(6, seed=1).reshape(2, 3, 8, 8, 3)):
        np.testing.assert_allclose(
            module(as_tensor(new)), encoder.predict(new)["subject"], atol=1e-2
        )
    with pytest.raises(ww.InputError, match=r"or \(n, 3, 3, height, width\)"):
        module(torch.tensor(images(2)))


def test_a_kept_encoder_needs_neither_the_cache_nor_the_stimuli(tmp_path, cache, monkeypatch):
    write_folder(tmp_path / "data", n=60)
    (tmp_path / "net.py").write_text(NETWORK_FILE)
    monkeypatch.chdir(tmp_path)
    encoder = ww.fit_encoder("net.py:make", "data", out="kept")
    shutil.rmtree(tmp_path / "data")
    shutil.rmtree(cache)
    monkeypatch.chdir(shutil.move(tmp_path / "kept", tmp_path / "moved"))
    reopened = ww.load_encoder(".")
    np.testing.assert_equal(reopened.predict(images(3, seed=1)), encoder.predict(images(3, seed=1)))
    pd.testing.assert_frame_equal(reopened.scores, encoder.scores, check_dtype=False)

    (tmp_path / "net.py").write_text(f"open('was run', 'w').close()\n{NETWORK_FILE}")
    with pytest.raises(ww.InputError, match="Code is not run unasked"):
        ww.load_encoder(".")
    assert not (tmp_path / "moved" / "was run").exists()


def test_another_network_is_refused(fitted, tmp_path):
    model, encoder = fitted
    encoder.save(tmp_path)
    with pytest.raises(ww.InputError, match="a network in memory"):
        ww.load_encoder(tmp_path)
    reopened = ww.load_encoder(tmp_path, model=network())
    np.testing.assert_equal(reopened.predict(images(2)), encoder.predict(images(2)))

    with pytest.raises(ww.InputError, match="input with mean"):
        ww.load_encoder(tmp_path, model=replace(network(), mean=0.1))
    edited = network()
    edited.module[2] = nn.Tanh()
    with pytest.raises(ww.InputError, match="same weights but gives other features"):
        ww.load_encoder(tmp_path, model=edited)
    with torch.no_grad():
        model.module[0].weight[0, 0, 0, 0] += 1e-3
    uses = [lambda: ww.load_encoder(tmp_path, model=model), lambda: encoder.predict(images(2))]
    for use in [*uses, encoder.as_module]:
        with pytest.raises(ww.InputError, match=r"weights of .* have changed"):
            use()


def test_only_an_earlier_encoder_is_replaced(fitted, tmp_path):
    _, encoder = fitted
    folder = encoder.save(encoder.save(tmp_path / "kept"))
    with pytest.raises(ww.InputError, match="holds kept, and is no encoder"):
        encoder.save(tmp_path)
    with pytest.raises(ww.InputError, match="would replace"):
        ww.predict(encoder, images(2), out=folder)
    with pytest.raises(ww.InputError, match="is not an encoder"):
        ww.load_encoder(tmp_path)


def test_a_damaged_or_later_encoder_is_refused(fitted, tmp_path):
    model, encoder = fitted
    arrays = encoder.save(tmp_path) / "arrays.npz"
    whole = arrays.read_bytes()
    middle = len(whole) // 2
    for damaged in (whole[:middle], whole[:middle] + b"1234" + whole[middle + 4 :]):
        arrays.write_bytes(damaged)
        with pytest.raises(ww.InputError, match="changed or damaged"):
            ww.load_encoder(tmp_path, model=model)
    arrays.write_bytes(whole)
    record = json.loads((tmp_path / "result.json").read_text())
    record["encoder"]["format"] = 2
    (tmp_path / "result.json").write_text(json.dumps(record))
    with pytest.raises(ww.InputError, match="later whatwhere"):
        ww.load_encoder(tmp_path, model=model)


def test_the_folder_is_a_result_with_a_report(tmp_path):
    data, _ = driven_dataset(network())
    encoder = ww.fit_encoder({"mine": network()}, data, out=tmp_path / "kept")
    assert "fitted again" in (tmp_path / "kept" / "report.html").read_text()
    result = ww.load_result(tmp_path / "kept")
    assert result.summary["model"].tolist() == ["mine"] * 2
    assert result.finding == encoder.result.finding


def test_sensors_that_a_reader_rescaled_are_predicted_on_their_own_scale():
    data, _ = driven_dataset(network())
    expected = ww.fit_encoder(network(), data).predict(images(2))["subject"]
    gains = np.repeat([1, 1e13], 6)
    data.subjects["subject"].units["rescaled_by"] = gains
    predicted = ww.fit_encoder(network(), data).predict(images(2))["subject"]
    np.testing.assert_allclose(predicted, expected / gains, rtol=1e-4)


def test_features_cannot_make_an_encoder():
    data = ww.Dataset.from_arrays(images(N), responses_to(images(N)))
    with pytest.raises(ww.InputError, match="needs a network"):
        ww.fit_encoder(ww.Features({"x": np.eye(N)}), data)


def test_the_commands_label_each_row_with_its_stimulus(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_folder(tmp_path / "data", n=60, subjects=("m1", "m2"))
    (tmp_path / "new").mkdir()
    new = dict(zip(["=cat", "dog2", "dog10"], images(3, seed=1), strict=True))
    for name, image in new.items():
        Image.fromarray(image).save(f"new/{name}.png")
    assert not app(
        ["fit-encoder", "data", "--model", "pixels", "--out", "kept"], standalone_mode=False
    )
    assert not app(["predict", "kept", "new", "--out", "predicted"], standalone_mode=False)
    table = pd.read_csv("predicted/m2.csv", index_col="stimulus")
    assert pd.read_csv("predicted/stimuli.csv")["stimulus"].tolist() == table.index.tolist()
    expected = ww.load_encoder("kept").predict(new)["m2"]
    np.testing.assert_allclose(table.loc[["'=cat", "dog2", "dog10"]], expected, atol=1e-5)
    np.testing.assert_allclose(np.load("predicted/m2.npy"), table, atol=1e-5)
