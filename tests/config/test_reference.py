"""The generated reference and schema."""

import json
import re
from pathlib import Path

import jsonschema
import pytest
import yaml

from sternpost.config import reference
from sternpost.config.load import load
from tests.config.samples import CLOUD, HOSTS, SECURE, STACKS, edited

VALIDATOR = jsonschema.Draft7Validator(json.loads(reference.json_schema()))


@pytest.mark.parametrize("path", reference.FILES)
def test_the_docs_are_current(path):
    written = (Path(__file__).parents[2] / path).read_text()
    assert written == reference.FILES[path](), "run `python -m sternpost.config.reference`"


def test_the_example_in_the_reference_is_valid():
    example = yaml.safe_load(re.search("```yaml\n(.*?)```", reference.markdown(), re.DOTALL)[1])
    assert load(example["config"], "dev").warnings == []


def test_the_schema_takes_good_files():
    VALIDATOR.check_schema(VALIDATOR.schema)
    for path in STACKS.iterdir():
        VALIDATOR.validate(yaml.safe_load(path.read_text()))
    VALIDATOR.validate({"config": load(CLOUD, "test").normalized})
    VALIDATOR.validate(
        {"config": edited(HOSTS, {"ssh.port": "22", "etcd.quotaMib": SECURE, "proxy": SECURE})}
    )


@pytest.mark.parametrize(
    "edits",
    [
        {"sternpost:etdc": {}},
        {"etcd.members.etcd-a.hots": "a"},
        {"ssh.port": 0},
        {"kubernetes.network": "calico"},
    ],
)
def test_the_schema_refuses_bad_ones(edits):
    assert not VALIDATOR.is_valid({"config": edited(HOSTS, edits)})
