"""The docs' links resolve, and their code runs as it is written."""

import ast
import csv
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import flray
from flray.config.job import load_job

ROOT = Path(__file__).parents[1]
MANUAL = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
TUTORIAL = ROOT / "docs" / "tutorial.md"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", page.read_text(), re.DOTALL | re.MULTILINE)


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def links(page):
    """The file and the anchor of each link that stays in the repository."""
    found = re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text())
    return [((page.parent / file).resolve() if file else page, anchor) for file, anchor in found]


def execute(command, folder):
    """In `folder`, with the home beside it."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = os.environ | {"FLRAY_HOME": str(folder.with_name("home")), "PATH": path}
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, input="")
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]
    return done


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_the_python_names_only_what_flray_has(page):
    for node in ast.walk(ast.parse("\n".join(blocks(page, "python")))):
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "flray":
            assert node.attr in flray.__all__


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_every_link_leads_to_a_file_and_a_heading(page):
    for target, anchor in links(page):
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings}


def test_every_page_and_picture_is_linked():
    linked = {target for page in PAGES for target, _ in links(page) if target != page}
    assert {path.resolve() for path in ROOT.glob("docs/**/*.*")} <= linked


def test_the_code_names_only_pages_that_exist():
    folders = ("flray", "benchmarks", "jobs", "examples", "deploy")
    files = [ROOT / "cluster.yaml", *(p for each in folders for p in (ROOT / each).rglob("*.*"))]
    texts = (file.read_text() for file in files if file.suffix in (".py", ".yaml"))
    named = {name for text in texts for name in re.findall(r"docs/[\w/-]+\.md", text)}
    assert named and not {name for name in named if not (ROOT / name).exists()}


def test_the_manual_is_short():
    assert sum(len(page.read_text().split()) for page in MANUAL) < 15_000


@pytest.mark.parametrize(
    "page",
    [
        # That page's snippets import Flower, ByzFL and Hugging Face's libraries.
        pytest.param(page, marks=[pytest.mark.slow] * (page.name == "ecosystem.md"))
        for page in PAGES
        if blocks(page, "yaml")
    ],
    ids=name_of,
)
def test_every_yaml_snippet_is_a_valid_job(page):
    for block in blocks(page, "yaml"):
        assert load_job(yaml.safe_load(block)).variants


def test_the_example_of_cases_and_exclusions():
    page = ROOT / "docs" / "configuration.md"
    (block,) = (each for each in blocks(page, "yaml") if "exclude" in each)
    assert [variant.label for variant in load_job(yaml.safe_load(block)).variants] == [
        "attack=none defense=fedavg case=small",
        "attack=none defense=fedavg case=large",
        "attack=none defense=Krum case=small",
        "attack=fang defense=Krum case=small",
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [p for p in PAGES if blocks(p, "python") and p != TUTORIAL], ids=name_of
)
def test_a_pages_python_runs_and_leaves_nothing_behind(page, folder):
    excerpts_need = "import flray, torch\nfrom pydantic import Field\n"
    execute([sys.executable, "-c", excerpts_need + "\n".join(blocks(page, "python"))], folder)
    assert not list(folder.iterdir())


@pytest.mark.slow
@pytest.mark.timeout(1800)
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="no pdflatex on PATH")
def test_the_tutorial(folder):
    said = [execute(["bash", "-ec", block], folder).stderr for block in blocks(TUTORIAL, "sh")]
    assert said[1].count("leaving the rounds that it shares after round 2") == 12
    assert said[2].count("going on from its shorter run after round 8") == 18

    with (folder / "figures" / "compare.csv").open() as file:
        tests = {(t["metric"], t["attack"], t["defense"]): t for t in csv.DictReader(file)}
    assert len(tests) == 8
    assert tests["accuracy", "Flip", "FedAvg"]["verdict"] == "worse"
    assert "Lifespan" in (folder / "figures" / "table.md").read_text()
    log = (folder / "paper.log").read_text(errors="replace")
    assert not re.search("undefined|multiply.defined|Overfull .hbox", log)

    printed = execute([sys.executable, "-c", "\n".join(blocks(TUTORIAL, "python"))], folder).stdout
    assert "Median" in printed
    assert re.search(r"attackers: tensor\(\[\d, \d, \d\]\)", printed)
    assert not (folder / "mlflow.db").exists()
