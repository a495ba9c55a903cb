import csv
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from html import unescape

import numpy as np
import pytest
from markdown_it import MarkdownIt
from PIL import Image, ImageColor

from flray import escaping
from flray.report import latex_text
from flray.report.comparison import compare
from flray.report.files import folder_for, write_report
from flray.report.layout import arrange
from flray.report.maps import heat_maps
from flray.report.paper_figures import heat_map_pdf
from flray.report.quantities import headline_quantity, quantities
from flray.report.tables import Table, as_latex
from flray.tasks.scores import CLASSIFICATION
from tests.browser import chromium, needs_chromium
from tests.report.helpers import (
    HOSTILE,
    history_of,
    hostile_history,
    leaderboard,
    run_of,
    seeds_of,
    study,
)

UNUSUAL = [*latex_text.MATH, *map(chr, [*range(0xA0, 0x500), *range(0x1E00, 0x2300)]), "日", "🙂"]


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    return write_report(hostile_history(), tmp_path_factory.mktemp("hostile")).parent


def test_the_tables_agree(tmp_path):
    runs = seeds_of("none", [0.7, 0.8, 0.9]) + seeds_of(
        "model_flip", [0.1] * 3, flags=("diverged",)
    )
    write_report(history_of(runs), tmp_path)
    markdown, latex = ((tmp_path / name).read_text() for name in ("table.md", "table.tex"))
    assert "| none | 80.0 +20.0/-24.8 |\n| model_flip | 10.0 ± 0.0 (diverged) |" in markdown
    assert "| model_flip | 70.0 ± 24.8 (diverged) |" in markdown
    assert r"none & $80.0^{+20.0}_{-24.8}$ \\" in latex
    assert r"model\_flip & $10.0 \pm 0.0$\textsuperscript{a} \\" in latex and "a: diverged" in latex


def test_a_single_cell_that_has_not_started(tmp_path):
    page = write_report(history_of([run_of(labels={}, status="unfinished", curves={})]), tmp_path)
    assert "This grid is incomplete" in page.read_text()
    assert "| none | unfinished |" in (tmp_path / "table.md").read_text()


def test_an_earlier_grids_pictures_go_and_the_users_files_stay(tmp_path):
    for name in ("heatmap-success_rate-2-x-1.png", "heatmap-mine.png"):
        (tmp_path / name).touch()
    write_report(history_of([run_of()]), tmp_path)
    pictures = {path.name for path in tmp_path.glob("*.png")}
    assert pictures == {"heatmap-accuracy.png", "heatmap-mine.png"}


def test_text_stays_text_in_the_page(hostile):
    page = (hostile / "report.html").read_text()
    assert "<script" not in page
    assert f"<h1>{HOSTILE}</h1>" in unescape(page)


def test_text_stays_text_in_the_csv(hostile):
    with (hostile / "table.csv").open(newline="") as file:
        attacks = {line["attack"] for line in csv.DictReader(file)}
    assert attacks == {"none", "*", f"'{HOSTILE}"}
    texts = ("-0.5", "-1+cmd", " =A1", "@x", "a=b")
    assert [escaping.spreadsheet(t) for t in texts] == ["-0.5", "'-1+cmd", "' =A1", "'@x", "a=b"]


def test_text_stays_text_in_markdown(hostile):
    tokens = MarkdownIt().enable("table").parse((hostile / "table.md").read_text())
    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} == {"text"}
    first_table = [HOSTILE, "none", "90.0", "90.0", HOSTILE, "90.0", "90.0", "*", "failed"]
    assert "\n".join(first_table) in "\n".join(child.content for child in inline)


def test_latex_is_escaped():
    assert latex_text.latex(r"[a_b] \x{5%}$") == r"{[}a\_b{]} \textbackslash{}x\{5\%\}\$"


def test_letters_and_signs_beyond_ascii_become_macros_or_code_points():
    expected = r"\ensuremath{{}\alpha}\ensuremath{{}\leq}\'{e}\ss{}\texttt{[U+65E5]}"
    assert latex_text.latex("α≤éß日") == expected


def test_two_experiments_with_one_slug_keep_their_own_reports(tmp_path):
    names = ["lr=0.1", "lr=-0.1", "lr=0.1", "lr=-0.1"]
    folders = [
        write_report(history_of([run_of()], n), folder_for(n, tmp_path)).parent for n in names
    ]
    assert folders[0] == folders[2] == tmp_path / "lr-0.1" != folders[1] == folders[3]


def test_a_picture_has_each_tile_in_its_place_and_colour(tmp_path):
    scores = {("none", "a"): 0.93, ("none", "b"): 0.71, ("ipm", "a"): 0.42, ("ipm", "b"): 0.17}
    history = history_of([run_of(*pair, accuracy=score) for pair, score in scores.items()])
    write_report(history, tmp_path)
    pixels = np.asarray(Image.open(tmp_path / "heatmap-accuracy.png"))
    (shown,) = heat_maps(headline_quantity(CLASSIFICATION.headline), arrange(history))
    colours = (ImageColor.getrgb(tile.colour) for _, row in shown.rows for tile in row)
    places = np.array([np.median(np.argwhere((pixels == c).all(axis=2)), axis=0) for c in colours])
    assert ((places - places[0]) / (80, 160)).round().tolist() == [[0, 0], [0, 1], [1, 0], [1, 1]]


def test_file_names_are_plain(hostile):
    pictures = sorted(hostile.glob("*.png"))
    assert len(pictures) == 2
    for path in pictures:
        assert path.stem.replace("-", "").replace("_", "").isalnum()
        with Image.open(path) as picture:
            assert picture.format == "PNG"
    assert [escaping.slug(t) for t in ("../../x", "lr=0.1", "..")] == ["x", "lr-0.1", ""]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="no pdflatex on PATH")
def test_latex_compiles(hostile, tmp_path):
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
        + f"\n{(hostile / 'table.tex').read_text()}"
        + as_latex("α ≤ 日", [Table("β", ["", "≥"], [(c, c) for c in UNUSUAL[:40]])])
        + " ".join(map(latex_text.latex, UNUSUAL))
        + r"\end{document}"
    )
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "paper.tex"], cwd=tmp_path, capture_output=True, input=b""
    )
    assert done.returncode == 0, done.stdout.decode(errors="replace")


@pytest.mark.slow
def test_a_report_needs_no_heavy_library():
    code = "import sys, flray.report.files; print({'mlflow', 'ray', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.slow
@needs_chromium
def test_the_page_in_a_browser(hostile, tmp_path):
    accuracy = "document.querySelector('[data-quantity=accuracy]')"
    with chromium() as browser:
        browser.open((hostile / "report.html").as_uri())
        assert browser.evaluate("document.title") == f"{HOSTILE}: flray report"
        assert browser.evaluate(f"{accuracy}.rows[2].cells[0].textContent") == HOSTILE
        assert browser.evaluate("document.scripts.length") == 0

        browser.open(write_report(leaderboard(), tmp_path).as_uri())
        assert browser.evaluate(f"{accuracy}.querySelectorAll('tbody td').length") == 20 * 18
        text = browser.evaluate(f"{accuracy}.innerText")
        for mark in ("failed", "unfinished", "not applicable", "diverged", "clipped", "of 3 seeds"):
            assert mark in text
        assert browser.evaluate(f"{accuracy}.getBoundingClientRect().right <= innerWidth")
        assert browser.evaluate("document.querySelector('use').getBBox().width") > 0
        assert browser.evaluate("performance.getEntriesByType('resource')") == []


def test_latex_has_the_best_in_bold_and_a_label_for_each_table(tmp_path):
    accuracies = {"none": (0.9, 0.90001, 0.5), "ipm": (0.1, 0.8, 0.5)}
    runs = [
        run_of(attack, defense, accuracy=accuracy)
        for attack, row in accuracies.items()
        for defense, accuracy in zip("abc", row, strict=True)
    ]
    write_report(history_of(runs, "my study"), tmp_path)
    text = (tmp_path / "table.tex").read_text().replace(r"\textbf{\boldmath", "{")
    assert r"none & {$90.0$} & {$90.0$} & $50.0$ \\" in text
    assert r"ipm & $80.0$ & $10.0$ & {$0.0$} \\" in text
    assert re.findall(r"\\label\{(.*)\}", text) == [
        f"tab:my-study:{key}" for key in ("worst", "accuracy", "accuracy-loss")
    ]


def test_a_figure_is_one_column_wide_and_a_wide_one_has_pages():
    runs = [run_of(defense=f"a_defence_with_a_long_name_{n}") for n in range(6)]
    (heat_map,) = heat_maps(headline_quantity(CLASSIFICATION.headline), arrange(history_of(runs)))
    pdf = heat_map_pdf(heat_map)
    assert re.findall(rb"/MediaBox \[ 0 0 (\S+)", pdf.content) == [b"234"] * 2
    assert b"/Type3" not in pdf.content


@pytest.mark.parametrize(
    "quantity", quantities(arrange(history_of([run_of()]))), ids=lambda quantity: quantity.key
)
def test_a_scale_of_colours_is_one_of_greys_too(quantity):
    greys = [np.dot(quantity.colormap(n / 8)[:3], (0.299, 0.587, 0.114)) for n in range(9)]
    assert (np.diff(greys) < -0.02).all()


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="no pdflatex on PATH")
def test_figures_and_tests_compile_whatever_their_names(tmp_path):
    history = replace(hostile_history(), name="日本")
    write_report(history, tmp_path, compare(arrange(history), "[1]"), with_pdfs=True)
    assert {path.stem for path in tmp_path.glob("*.png")} < {p.stem for p in tmp_path.glob("*.pdf")}
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
        r"\input{table}\input{figures}\end{document}"
    )
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "paper.tex"], cwd=tmp_path, capture_output=True, input=b""
    )
    assert done.returncode == 0, done.stdout.decode(errors="replace")


def test_the_page_has_what_a_search_found_and_its_doubts(tmp_path):
    runs = [run_of(), run_of("auto", finding="One <far> out.", doubts=("It was improving.",))]
    page = write_report(history_of(runs), tmp_path).read_text()
    assert "<b>auto, fedavg</b>: One &lt;far&gt; out." in page and "It was improving." in page


def test_latex_has_the_ranks_detection_the_defences_time_and_backdoors_beside_accuracy(tmp_path):
    write_report(study(2, seeds=1), tmp_path)
    text = (tmp_path / "table.tex").read_text().replace(r"\textbf{\boldmath", "{")
    floats = {re.search(r"tab:study:(.*)\}", each)[1]: each for each in text.split(r"\caption")[1:]}
    assert "rank & defense & " in floats["worst"] and "(2) & centered" in floats["worst"]
    assert r"badnets & centered\_clipping & {$95.0$} & {$86.0$} & $1.0$ \\" in floats["backdoor"]
    assert r"$60.0$ & $50.0$ & $70.0$ & $1.5$\textsuperscript{a}" in floats["detection"]
    assert r"a: at least: 25\% never caught" in floats["detection"]
    assert r"ipm & $0.00$ & $5.00$ \\" in floats["seconds-defense-a-round"]


def test_a_latex_table_that_is_higher_than_a_page_goes_on_in_another():
    text = as_latex("x", [Table("Long", ["n"], [[f"row{n}"] for n in range(50)], "long")])
    assert re.findall(r"tab:x:(.*)\}", text) == ["long", "long-part-2"] and text.count("row") == 50
