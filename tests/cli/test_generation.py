"""A command is made from its call: the same options, in forms that follow from their types."""

import dataclasses
import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import click
import pytest
from click.testing import CliRunner

import whatwhere as ww
from whatwhere._utils.progress import logger
from whatwhere.cli.command import CallCommand
from whatwhere.cli.commands import COMMANDS, make_command
from whatwhere.datasets.readers import READERS

type Source = str | os.PathLike[str] | ww.Dataset


def example(
    models: Source | Sequence[Source] | Mapping[str, Source],
    place: Source = "world",
    *,
    controls: bool = False,
    crop: bool | None = None,
    steps: int | None = None,
    reference: str | None = None,
    window: tuple[float, float] | None = None,
    distance: Literal["correlation", "euclidean"] = "correlation",
    areas: Sequence[str] | None = None,
    paths: Mapping[str, str] | None = None,
    hook: Callable[[], None] | None = None,
    seed: int = 0,
    cache: bool = True,
    **settings: Any,
) -> Path:
    """Stand for a public call.

    Parameters
    ----------
    window
        Seconds after onset, as for `reference`.
    """


def keywords_from(words):
    """What the call is given."""
    received = {}

    def call(**keywords):
        logger.info("a remark")
        received.update(keywords)

    call.__signature__ = inspect.signature(example)
    command = CallCommand("example", call, lambda *_: None)
    command.main(["-m", "first", *words.split()], standalone_mode=False)
    assert received.pop("models")[0] == "first"
    return received


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("", {}),
        ("./world", {"place": "./world"}),
        ("--controls --no-cache --no-crop", {"controls": True, "cache": False, "crop": False}),
        ("--reference a,b --seed 3", {"reference": "a,b", "seed": 3}),
        ("--window 0.07 0.17", {"window": (0.07, 0.17)}),
        ("--window -0.1,0.17 here", {"window": (-0.1, 0.17), "place": "here"}),
        ("--window=0.07,0.17", {"window": (0.07, 0.17)}),
        ("--distance euclidean", {"distance": "euclidean"}),
        ("--region V1,V2 --areas MT", {"areas": ["V1", "V2", "MT"]}),
        ("--paths a=b=c --paths d=e", {"paths": {"a": "b=c", "d": "e"}}),
        ("--set weight-decay=0 --set steps=4", {"weight_decay": "0", "steps": 4}),
    ],
)
def test_a_keyword_becomes_a_flag_of_its_type(words, expected):
    assert keywords_from(words) == expected


@pytest.mark.parametrize(
    "words",
    ["--hook x", "--distance cosine", "--window 0.1", "--seed -1", "--set seed=1", "--set steps"],
)
def test_a_wrong_flag_is_refused(words):
    with pytest.raises((click.UsageError, ww.InputError)) as refusal:
        keywords_from(words)
    message = getattr(refusal.value, "format_message", refusal.value.__str__)()
    assert words.split()[0] in message


def test_models_are_not_split_at_commas():
    command = CallCommand("example", example, lambda *_: None)
    context = command.make_context("example", ["--model", "cpc=runs/a,b-*", "-m", "gabor"])
    assert context.params["models"] == ["cpc=runs/a,b-*", "gabor"]


def test_quiet_lasts_as_long_as_its_command(capsys):
    keywords_from("--quiet")
    assert capsys.readouterr().err == ""
    keywords_from("")
    assert capsys.readouterr().err == "a remark\n"


def test_help_has_the_docstring_the_types_and_the_defaults():
    command = CallCommand("example", example, lambda *_: None)
    text = " ".join(CliRunner().invoke(command, ["--help"]).output.split())
    assert "--window START STOP Seconds after onset, as for --reference." in text
    assert "--distance [correlation|euclidean] [default: correlation]" in text


def format_fields(formats):
    return {field.name for name in formats for field in dataclasses.fields(READERS[name])}


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_has_the_keywords_of_its_call(name):
    expected = set(inspect.signature(getattr(ww, name.replace("-", "_"))).parameters)
    if "dataset" in expected:
        for_any_format = set(inspect.signature(ww.load_dataset).parameters)
        expected |= for_any_format - {"path", "subjects", "areas", "cache"}
        expected |= format_fields(READERS)
    if name == "fetch":
        expected |= format_fields(["allen", "nsd"])
    command = make_command(name)
    found = {parameter.name for parameter in command.params}
    assert found - {"quiet", "show_all"} == expected - {"options"}
    assert all(flag.help for flag in command.params if isinstance(flag, click.Option))


def test_each_format_has_its_heading():
    sections = CliRunner().invoke(make_command("check"), ["--help"]).output.split("\n\n")
    (allen,) = [section for section in sections if section.startswith("For the format allen:")]
    assert "--cre" in allen
    assert "--space" not in allen


def test_help_names_the_models():
    ww.register_source("blur:", lambda width, seed: None)
    text = CliRunner().invoke(make_command("compare"), ["--help"]).output
    assert all(name in text for name in ("gabor", "timm:NAME", "blur:NAME", "file.py:function"))


CHOICE = "--subjects --subject --areas --area --regions --region"
READING = "--variable --orientation --white --space --stimulus --signal --depths --cre"
RUNNING = "--seed --device --memory"
RELEASED_FLAGS = {
    "demo": f"--out {RUNNING}",
    "check": f"{CHOICE} {READING} --seed --memory",
    "compare": f"--model -m --out --method --protocol --metric --layers --layer --readout --lag "
    f"--pool --resample --depth-model {CHOICE} {READING} {RUNNING}",
    "areas": f"--out --metric --ventral --dorsal --pool --seed --memory {CHOICE} {READING}",
    "train": "--out --preset --recipe --steps --batch-size --learning-rate --pathways --depth "
    f"--width --size --crop --no-crop --flip --no-flip --set --init --prepare-only {RUNNING}",
    "probe": f"--task --out --data --layers --layer --samples --shuffle --depth-model {RUNNING}",
    "layers": "--all --device",
    "similarity": f"--model -m --out --subjects --subject --layers --layer {READING} {RUNNING}",
    "study": f"--out --quick --published --data --dry-run --scheduler {RUNNING}",
    "fetch": f"--out {CHOICE} --space --stimulus --signal --depths --cre --accept-agreement "
    "--yes -y --mirror",
}


@pytest.mark.parametrize("name", RELEASED_FLAGS)
def test_renaming_a_keyword_cannot_take_a_flag_from_users(name):
    parameters = make_command(name).params
    flags = {flag for each in parameters for flag in (*each.opts, *each.secondary_opts)}
    assert set(RELEASED_FLAGS[name].split()) - flags == set()
