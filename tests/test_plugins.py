import dataclasses
import pickle
import subprocess
import sys
from importlib import import_module
from pkgutil import resolve_name

import pytest

import flray
from flray import plugins, registry
from flray.cell.setup import Setup
from flray.config.job import load_job
from flray.errors import CellError, InputError
from flray.grid.cells import prepare
from tests.local import EXAMPLES, PLUGINS, simulate, simulation_of

RULE = """\
import flray
from {helper} import FACTOR

class Scaled(flray.Rule):
    power: int = 1

    def aggregate(self, updates, context):
        return updates.mean(dim=0) * FACTOR**self.power
"""


def example_accuracies(name, *overrides):
    found = {}
    for cell in prepare(load_job(EXAMPLES / name, overrides)).cells:
        setup = Setup.of(cell.config, cell.dataset)
        *_, last = simulation_of(setup).run()
        found[cell.config.attack.title, cell.config.defense.title] = last.record["metrics"]
    return found


def test_the_example_defence_stops_what_breaks_fedavg():
    found = example_accuracies("my_defense.yaml", "seed=0", "attack=model_flip")
    ours = found["model_flip", "NearMedian"]
    assert found["model_flip", "fedavg"]["accuracy"] < 0.5 < 0.85 < ours["accuracy"]
    assert (ours["attackers/accepted"], ours["defense/radius"] > 0) == (0, True)


@pytest.mark.slow
def test_the_holed_example_stops_a_crude_attack_and_falls_to_the_search():
    found = example_accuracies("holed_defense.yaml")
    assert found["model_flip", "ZScore"]["accuracy"] > 0.8
    assert found["auto", "ZScore"]["accuracy"] < 0.3


def test_the_example_attack_holds_fedavg_back():
    found = example_accuracies("my_attack.yaml", "defense=fedavg")
    assert found["Rewind", "fedavg"]["loss"] > 2 * found["none", "fedavg"]["loss"]


def test_the_example_model_learns_its_data():
    assert example_accuracies("my_model.yaml")["none", "fedavg"]["accuracy"] > 0.95


def test_the_example_layer_wise_defence_stops_what_breaks_fedavg():
    found = example_accuracies("my_layerwise.yaml", "attack=model_flip", "data.server_share=1")
    ours = found["model_flip", "LayerMedoid"]
    assert found["model_flip", "fedavg"]["accuracy"] < 0.5 < 0.75 < ours["accuracy"]
    assert ours["defense/accuracy_ahead"] == pytest.approx(ours["holdout_accuracy"])


def test_a_step_needs_a_run_only_if_it_has_state(tmp_path):
    (tmp_path / "half.py").write_text(
        "import flray\n"
        "class Half(flray.Step):\n"
        "    def transform(self, updates, context):\n"
        "        return updates[:, context.layers['all']] / 2\n"
    )
    assert flray.aggregate("median", [[2.0], [4.0], [9.0]], steps=f"{tmp_path}/half.py:Half") == [2]
    with pytest.raises(InputError, match="needs a run's state"):
        flray.aggregate("median", [[1.0]], steps=f"{EXAMPLES}/my_step.py:Smooth")


@pytest.mark.parametrize("kind", registry.KINDS)
def test_an_error_names_only_base_classes_that_exist(kind, tmp_path):
    (tmp_path / "p.py").write_text("class A: pass")
    with pytest.raises(InputError) as caught:
        registry.build(kind, "p.py:A", tmp_path)
    for name in str(caught.value).partition("subclass of ")[2].rstrip(".").split(" or "):
        assert issubclass(resolve_name(name), registry.base_class(kind))


@pytest.mark.parametrize("name", [name for name in flray.__all__ if name.endswith("Context")])
def test_every_field_of_a_context_is_documented(name):
    page = (EXAMPLES.parent / "docs" / "reference" / "contexts.md").read_text()
    sections = {part.split()[0]: part for part in page.split("\n## ")}
    for field in dataclasses.fields(getattr(flray, name)):
        is_documented = f"| `{field.name}" in sections["Every"] + sections[f"`flray.{name}`"]
        assert is_documented or field.name.startswith("_")


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "random.py").write_text(RULE.format(helper="constants"))
    (tmp_path / "constants.py").write_text("FACTOR = 2")
    (package := tmp_path / "lab").mkdir()
    (package / "__init__.py").touch()
    (package / "rules.py").write_text(RULE.format(helper=".values"))
    (package / "values.py").write_text("FACTOR = 3")
    (package / "unrelated.py").write_text("raise SystemExit")
    return tmp_path


def test_a_file_brings_the_modules_that_it_imports_and_shadows_none(folder):
    assert flray.aggregate(f"{folder}/random.py:Scaled", [[1.0], [3.0]], power=2) == [8]
    assert set(plugins.source_of(f"{folder}/random.py:Scaled").files) == {
        "random.py",
        "constants.py",
    }
    assert hasattr(import_module("random"), "shuffle")


def test_a_module_of_a_package_loads(folder, monkeypatch):
    monkeypatch.chdir(folder)
    assert flray.aggregate("lab.rules:Scaled", [[1.0], [3.0]]) == [6]
    expected = {"lab/__init__.py", "lab/rules.py", "lab/values.py"}
    assert set(plugins.source_of("lab.rules:Scaled").files) == expected


def test_an_entry_point_registers_a_name(folder, monkeypatch):
    (info := folder / "lab-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: lab\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[flray.defense]\ntripled = lab.rules:Scaled\n")
    monkeypatch.syspath_prepend(folder)
    assert flray.aggregate("Tripled", [[1.0], [3.0]]) == [6]
    assert "tripled" in registry.installed("defense")


def test_an_edited_helper_changes_the_result_and_the_identity(folder):
    def current():
        name = f"{folder}/random.py:Scaled"
        job = load_job({"data": "synthetic", "defense": name})
        return flray.aggregate(name, [[1.0]]), prepare(job).cells[0].id

    before = current()
    (folder / "constants.py").write_text("FACTOR = 50")
    assert current()[0] == [50]
    assert current()[1] != before[1]


def test_a_worker_without_the_files_runs_the_drivers_copy(folder):
    rule = registry.build("defense", "random.py:Scaled", folder)
    source = plugins.source_of(rule.reference)
    (folder / "constants.py").unlink()
    script = (
        "import pickle, sys, torch; from flray import plugins\n"
        "plugins.install([pickle.load(sys.stdin.buffer)])\n"
        "print(pickle.load(sys.stdin.buffer).aggregate(torch.ones(2, 1), None).item())"
    )
    sent = pickle.dumps(source) + pickle.dumps(rule)
    assert subprocess.check_output([sys.executable, "-c", script], input=sent) == b"2.0\n"


@pytest.mark.parametrize(
    ("content", "spec", "message"),
    [
        ("x = 1\ny = missing", "p.py:A", r"NameError: .* \(in p.py, line 2\)"),
        ("x = 1\ndef f(:", "p.py:A", r"SyntaxError: .*p.py, line 2"),
        ("class Mine: pass", "p.py:Mime", "has no 'Mime'. Did you mean 'Mine'"),
        ("class A: pass", "p.py:A", "subclass of flray.Rule or flray.Selector"),
        ("import flray\nclass A(flray.Rule): pass", "p.py:A", r"must define aggregate\(\)"),
        ("", "q.py:A", "does not exist"),
        ("", "p.py", "name the class too"),
        ("", "nowhere.rules:A", "no module 'nowhere.rules'"),
        ("", {"name": "random.py:Scaled", "power": "big"}, "power: should be a valid integer"),
        ("", {"name": "random.py:Scaled", "powr": 2}, "Did you mean 'power'"),
    ],
)
def test_a_mistake_in_a_plugin_is_bad_input(folder, content, spec, message):
    (folder / "p.py").write_text(content)
    with pytest.raises(InputError, match=message):
        registry.build("defense", spec, folder)


def test_an_error_in_a_round_points_at_the_users_line():
    line = PLUGINS.read_text().splitlines().index("        return x, y[1 // 0]") + 1
    with pytest.raises(CellError, match=rf"client \d in round 2 .*components.py, line {line}\)"):
        simulate(attack={"name": f"{PLUGINS}:Raises", "start": 2}, clients={"malicious": 0.1})


def test_a_partition_plugin_may_leave_samples_out(tmp_path):
    (tmp_path / "split.py").write_text(
        "import flray\n"
        "class ByClass(flray.Partition):\n"
        "    def assign(self, labels, clients, rng):\n"
        "        return labels - 1\n"
    )
    run = simulate(partition=f"{tmp_path}/split.py:ByClass", clients={"count": 3})
    assert run.records[-1]["final"]["confusion"][0][0] == 0
    with pytest.raises(InputError, match="leaves client 3 without a sample"):
        simulate(partition=f"{tmp_path}/split.py:ByClass", clients={"count": 4})


@pytest.mark.parametrize("name", ["beside.py:Beside", "beside:Beside"])
def test_a_copy_of_a_plugin_in_another_folder_sees_its_own_folder(tmp_path, name):
    code = "from flray.models.mlp import Mlp\nclass Beside(Mlp):\n    name = __file__\n"
    for folder in (tmp_path / "first", tmp_path / "second"):
        folder.mkdir()
        (folder / "beside.py").write_text(code)
        assert registry.build("model", name, folder).name == str(folder / "beside.py")


def test_setting_an_attribute_points_to_the_state(tmp_path):
    (tmp_path / "p.py").write_text(
        "import flray\n"
        "class Keeps(flray.Rule):\n"
        "    def aggregate(self, updates, context):\n"
        "        self.prev = updates\n"
    )
    with pytest.raises(CellError, match=r"Write self.state\['prev'\] = .*p.py, line 4"):
        simulate(defense=f"{tmp_path}/p.py:Keeps")
