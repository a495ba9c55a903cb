"""The page in Chromium: on paper, on a phone, and from the keyboard."""

import re
import shutil
import subprocess
from dataclasses import replace

import pytest

from flray.report.files import write_report
from tests.browser import ENTER, TAB, chromium, needs_chromium
from tests.report.helpers import history_of, study

pytestmark = [pytest.mark.slow, needs_chromium]

CELLS = """[...document.querySelectorAll('table:not(.paper table)')].map(table =>
    [...table.querySelectorAll('th, td b')].map(cell => cell.textContent))"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as opened:
        yield opened


def with_long_names(history):
    def longer(run):
        attack, defense = run.attack, f"{run.defense}(a_long_parameter=0.125)"
        attack += "_with_a_long_name(poison=0.5, start=10)" * (attack != "none")
        return replace(run, labels=run.labels | {"attack": attack, "defense": defense})

    return history_of(list(map(longer, history.runs)))


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="no pdftotext on PATH")
@pytest.mark.parametrize("history", [study(7), study(20), with_long_names(study(7))], ids=range(3))
def test_a4_upright_loses_no_column(browser, history, tmp_path):
    browser.open(write_report(history, tmp_path).as_uri())
    on_screen = [text for table in browser.evaluate(CELLS) for text in table]
    (tmp_path / "page.pdf").write_bytes(browser.printed())
    command = ["pdftotext", "-raw", tmp_path / "page.pdf", "-"]
    printed = "".join(subprocess.check_output(command, text=True).split())
    assert "rankdefense" in printed and "couldrunencrypted" in printed
    for text in set(on_screen):
        assert printed.count("".join(text.split())) >= on_screen.count(text), text


@pytest.mark.parametrize("size", [(360, 640), (700, 420)], ids=["phone", "frame"])
def test_the_answer_is_in_sight_and_only_tables_scroll_sideways(browser, size, tmp_path):
    browser.resize(*size)
    browser.open(write_report(study(20), tmp_path).as_uri())
    box = browser.evaluate("document.getElementById('answer').getBoundingClientRect()")
    assert box["right"] <= size[0] and box["bottom"] <= size[1]
    assert browser.evaluate("document.documentElement.scrollWidth") <= size[0]
    worst_attack = "document.querySelector('[data-quantity=worst]').rows[1].cells[3]"
    assert browser.evaluate(f"{worst_attack}.getBoundingClientRect().right") <= size[0]


def test_the_keyboard_reaches_every_link_and_follows_it(browser, tmp_path):
    browser.resize(1200, 600)
    page = write_report(study(2), tmp_path)
    browser.open(page.as_uri())
    sections = re.findall(r'<a href="#(\w+)"', page.read_text())
    for name in sections[:-1]:
        browser.press(TAB)
        assert browser.evaluate("document.activeElement.hash") == f"#{name}"
    browser.press(ENTER)
    assert (
        abs(browser.evaluate(f"document.getElementById('{name}').getBoundingClientRect().top")) < 50
    )
    assert all(f'<h2 id="{name}"' in page.read_text() for name in sections)
