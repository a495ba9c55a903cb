"""A job's upload, unpacked and read as the job would read it."""

import json
import os
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from PIL import Image

from flray.config.job import load_job
from flray.errors import InputError
from flray.grid.cells import prepare
from flray.service.bundle import CONFIG, MAX_DATA, Bundle
from tests.local import SMALL

RULE = """
from pathlib import Path

import flray
{imports}

class Mine(flray.Selector):
    word: str = ""
    table: Path | None = {default}

    def select(self, reports, context):
        return [1.0] * len(reports)
"""
READ_AS_A_JOB = f"""
import json, flray
from flray.config.job import load_job
from flray.grid.cells import prepare
grid = prepare(load_job({CONFIG!r}))
print(json.dumps([flray.__file__, grid.job.name, [cell.id for cell in grid.cells]]))
"""


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def rule(path, imports="", default=None):
    return write(path, RULE.format(imports=imports, default=default))


def job_in(folder, overrides=(), **values):
    text = json.dumps(SMALL | values, ensure_ascii=False)
    return load_job(write(folder / "job.json", text), overrides)


def unpacked(bundle, folder):
    bundle.write(folder.with_suffix(".zip"))
    with zipfile.ZipFile(folder.with_suffix(".zip")) as archive:
        archive.extractall(folder)
    return folder


def own_files(bundle):
    return {name.rpartition("/")[2] for name in bundle.files if not name.startswith("flray/")}


def save_npz(path):
    np.savez(path, x=np.random.default_rng(0).random((80, 5)), y=np.arange(80) % 2)


def test_cells_keep_their_identity_where_none_of_the_users_files_exist(tmp_path, monkeypatch):
    user = tmp_path / "user"
    project, site = user / "pro ject", user / "site"
    rule(project / "rules" / "one.py", "import bundle_helper")
    write(project / "rules" / "bundle_helper.py")
    rule(user / "one.py")
    rule(project / "bundle_local" / "rules.py", "from . import shared")
    write(project / "bundle_local" / "shared.py")
    rule(site / "bundle_installed" / "rules.py")
    write(site / "bundle_installed" / "__init__.py")
    write(site / "extra-1.dist-info" / "METADATA", "Name: extra\nVersion: 1\n")
    points = "[flray.defense]\nmy-rule = bundle_installed.rules:Mine\n"
    write(site / "extra-1.dist-info" / "entry_points.txt", points)
    monkeypatch.syspath_prepend(site)
    for unrelated in ("data/huge.bin", "rules/unused.py", "bundle_local/weights.bin"):
        write(project / unrelated)
    write(project / "table.csv", "1,2")
    save_npz(user / "set.npz")
    defenses = [
        "rules/one.py:Mine",
        {"name": "../one.py:Mine", "word": "none", "table": "table.csv"},
        "bundle_local.rules:Mine",
        "My_Rule",
    ]
    overrides = [f"data={{name: npz, path: {user / 'set.npz'}}}", "training.lr=1e-5"]
    job = job_in(project, overrides, name="=1e3 'é' 🙂 \"$(id)\"", grid={"defense": defenses})
    cells = [cell.id for cell in prepare(job).cells]

    bundle = Bundle(job, upload_data=True)
    work = unpacked(bundle, tmp_path / "work")
    shutil.rmtree(user)
    env = os.environ | {"PYTHONPATH": str(work)}
    output = subprocess.check_output([sys.executable, "-c", READ_AS_A_JOB], cwd=work, env=env)

    assert json.loads(output) == [str(work / "flray" / "__init__.py"), job.name, cells]
    code = {"one.py", "bundle_helper.py", "rules.py", "shared.py", "__init__.py"}
    assert own_files(bundle) == code | {"submitted.yaml", "set.npz", "table.csv"}


@pytest.mark.parametrize("name", ["010", "none", "yes", "a: b # c", "`id`; \\n", "data.py:Name"])
def test_a_name_stays_text(tmp_path, name):
    config = Bundle(job_in(tmp_path, [f"name={name}"]), upload_data=False).files[CONFIG]
    assert load_job(write(tmp_path / "other.yaml", config.decode())).name == name


def test_data_stays_behind_unless_asked_for_and_its_path_is_for_the_cluster(tmp_path):
    save_npz(tmp_path / "set.npz")
    paths = ["set.npz", "~/set.npz", "/cluster/set.npz"]
    job = job_in(tmp_path, data={"name": "npz"}, grid={"data.path": paths})
    bundle = Bundle(job, upload_data=False)
    assert own_files(bundle) == {"submitted.yaml"}
    sent = load_job(write(tmp_path / "job" / "sent.yaml", bundle.files[CONFIG].decode()))
    assert sent.values["grid"]["data.path"] == [str(tmp_path / "set.npz"), *paths[1:]]
    assert sent.name == "job"
    with pytest.raises(InputError, match="set.npz, its `path`, is not on this machine"):
        Bundle(job, upload_data=True)


def test_a_folder_goes_whole_with_its_linked_classes(tmp_path):
    for shade, folder in enumerate(["images/venv", "images/b", "elsewhere"]):
        (tmp_path / folder).mkdir(parents=True)
        for number in range(20):
            Image.new("L", (8, 8), 50 * shade + number).save(tmp_path / folder / f"{number}.png")
    (tmp_path / "images" / "c").symlink_to(tmp_path / "elsewhere")
    job = job_in(tmp_path, data={"name": "image_folder", "path": "images"})
    sent = load_job(unpacked(Bundle(job, upload_data=True), tmp_path / "work") / CONFIG)
    assert sent.variants[0].config.data.path.is_relative_to(tmp_path / "work")
    assert prepare(sent).cells[0].id == prepare(job).cells[0].id


def test_of_a_root_only_the_named_set_goes(tmp_path):
    write(tmp_path / "sets" / "MNIST" / "raw" / "wanted")
    write(tmp_path / "sets" / "FashionMNIST" / "raw" / "other")
    bundle = Bundle(job_in(tmp_path, data={"name": "mnist", "root": "sets"}), upload_data=True)
    assert [name for name in bundle.files if name.startswith("data")] == [
        f"data-0/{tmp_path.name}/sets/MNIST/raw/wanted"
    ]


def test_too_much_data_and_none_at_all_are_refused(tmp_path):
    os.truncate(write(tmp_path / "big.npz"), MAX_DATA + 1)
    with pytest.raises(InputError, match="over the limit of 80 MiB"):
        Bundle(job_in(tmp_path, data={"name": "npz", "path": "big.npz"}), upload_data=True)
    with pytest.raises(InputError, match="names no file or folder"):
        Bundle(job_in(tmp_path), upload_data=True)


def test_a_default_path_that_a_job_would_miss_is_refused(tmp_path):
    rule(tmp_path / "mine.py", default="Path('table.csv')")
    with pytest.raises(InputError, match="Mine's default `table`"):
        Bundle(job_in(tmp_path, defense="mine.py:Mine"), upload_data=False)


READS = """
import sys
from pathlib import Path

import flray

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parent))
import bundle_above

AT_IMPORT = (HERE / ("com" + "puted")).read_text()


class Reads(flray.Selector):
    text: str
    listed: list[Path]
    far: str

    def select(self, reports, context):
        paths = [HERE / "beside.txt", HERE / f"round-{context.round}.txt", self.text, *self.listed]
        return [bundle_above.VALUE, AT_IMPORT, *(Path(p).read_text() for p in (*paths, self.far))]
"""
SELECT_AS_A_JOB = f"""
from types import SimpleNamespace
from flray.config.job import load_job
print(*load_job({CONFIG!r}).variants[0].config.defense.select([], SimpleNamespace(round=1)))
"""


@pytest.mark.parametrize("upload_data", [False, True])
def test_the_files_that_a_plugin_reads_travel_with_it(tmp_path, monkeypatch, upload_data):
    project, far = tmp_path / "user" / "project", write(tmp_path / "far" / "away", "g")
    write(project / "rules" / "reads.py", READS)
    write(project / "bundle_above.py", "VALUE = 'a'")
    names = ["rules/computed", "rules/beside.txt", "rules/round-1.txt", "tables/text", "listed"]
    for name, content in zip([*names, "rules/unread.txt"], "bcdefx", strict=True):
        write(project / name, content)
    monkeypatch.chdir(project)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.delitem(sys.modules, "bundle_above", raising=False)
    named = {"text": "tables/text", "listed": ["listed"], "far": str(far)}
    bundle = Bundle(job_in(project, defense={"name": "rules/reads.py:Reads", **named}), upload_data)
    work = unpacked(bundle, tmp_path / "work")
    shutil.rmtree(tmp_path / "user")
    if upload_data:
        far.unlink()
    output = subprocess.check_output([sys.executable, "-c", SELECT_AS_A_JOB], cwd=work, text=True)
    assert output.split() == list("abcdefg")
    assert "unread.txt" not in own_files(bundle)
    assert bundle.left_behind == (set() if upload_data else {far})
