"""The manual's examples and links."""

import inspect
import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest
from typer.main import get_command

import bcbench
from bcbench import plugin
from bcbench.cli.main import app
from bcbench.engine.cluster.settings import Cluster, read_cluster
from bcbench.export.explanation import Explanation
from bcbench.export.model import Model
from bcbench.report.results import Results
from bcbench.results.directory import ResultsDirectory
from bcbench.spec.document import Document, parse_document_text
from bcbench.spec.load import load_spec
from bcbench.spec.reference import format_reference

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def test_the_components_page_matches_the_code():
    assert (ROOT / "docs/components.md").read_text(encoding="utf-8") == format_reference() + "\n", "regenerate it"


def read_code_blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"))


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    """A working directory that holds only the files that the docs tell the reader to write."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])
    for code in read_code_blocks(ROOT / "docs/extending.md", "python"):
        file_name_match = re.match(r"# (\w+\.py)\n", code)
        if file_name_match:
            Path(file_name_match[1]).write_text(code)
    yield tmp_path
    for file in tmp_path.glob("*.py"):  # an imported example would shadow a later test's plugin of the same name
        sys.modules.pop(file.stem, None)


@pytest.mark.parametrize("page", [page for page in PAGES if read_code_blocks(page, "yaml")], ids=lambda page: page.name)
def test_yaml_examples_are_valid(page, workspace, monkeypatch):
    monkeypatch.setattr("bcbench.spec.load.require_library", lambda library, needed_by: None)
    for text in read_code_blocks(page, "yaml"):
        example = parse_document_text(text, Document(page.name, workspace))
        if example.keys() <= Cluster.model_fields.keys():
            assert read_cluster(example).estimate_capacity(None).worker_count >= 1
        else:
            assert load_spec({"datasets": ["wdbc", "idc"]} | example).classifiers


@pytest.mark.parametrize(
    "page", [page for page in PAGES if read_code_blocks(page, "python")], ids=lambda page: page.name
)
def test_python_examples_run(page, workspace):
    for index, code in enumerate(read_code_blocks(page, "python")):
        script_name = f"example_{index}.py"
        Path(script_name).write_text(code)
        assert runpy.run_path(script_name, run_name="example")


def test_every_command_in_the_docs_parses():
    lines = [
        line
        for page in PAGES
        for text in read_code_blocks(page, "sh")
        for line in text.replace("\\\n", " ").splitlines()
    ]
    matches = [re.search(r"\bbcbench (\w.*)", line) for line in lines]
    commands = [shlex.split(match[1], comments=True) for match in matches if match]
    assert len(commands) > 15
    for arguments in commands:
        command = get_command(app)
        while hasattr(command, "commands"):
            command = command.commands[arguments.pop(0)]
        command.make_context("bcbench", arguments)


def test_the_example_on_the_spec_page_can_be_planned(tmp_path):
    (tmp_path / "example.yaml").write_text(read_code_blocks(ROOT / "docs/spec.md", "yaml")[0])
    assert len(bcbench.plan(tmp_path / "example.yaml", store=tmp_path).plan.experiments) == 2 * (3 * 6 - 1 + 1)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_and_anchors_exist(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target_page = page.parent / target if target else page
        assert target_page.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target_page.read_text(encoding="utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


def test_every_public_function_has_an_inspectable_signature():
    functions = [getattr(bcbench, name) for name in bcbench.__all__ if name.islower()]
    classes = [Results, ResultsDirectory, Model, Explanation, *filter(inspect.isclass, vars(plugin).values())]
    functions += [method for cls in classes for _, method in inspect.getmembers(cls, inspect.isfunction)]
    bcbench_functions = [function for function in functions if function.__module__.startswith("bcbench")]
    assert len([inspect.signature(function) for function in bcbench_functions]) > 50
