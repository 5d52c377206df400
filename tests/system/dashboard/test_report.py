"""Reports, as files and in real Chromium."""

import json
import shutil

import pytest
from support import run_cli

import lossyloop

MARKUP = "<img src=x onerror=alert(1)> $x^$ & _"


@pytest.fixture(scope="module")
def results_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("results")
    lossyloop.simulate("aqc", set={"description": "</p><script>alert(1)</script>"}, out=directory / MARKUP)
    lossyloop.simulate("aqc", set={"channel.actuator.loss": 1, "steps": 5000}, out=directory / "lost")
    lossyloop.sweep("aqc", vary={"channel.actuator.loss": [0.1, 0.3]}, runs=20, out=directory / "sweep")
    return directory


def test_report_runs_and_sweep_renders_without_requests(results_directory, page, tmp_path):
    process = run_cli("report", results_directory, cwd=tmp_path)
    assert (process.returncode, process.stdout, process.stderr) == (0, "report.html\n", "")
    assert str(results_directory) not in (tmp_path / "report.html").read_text()
    page.goto((tmp_path / "report.html").as_uri())
    assert [url for url in page.urls if not url.startswith("data:")] == [page.url]
    assert page.locator("h2").all_inner_texts() == ["Comparison", MARKUP, "lost", "sweep"]
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 300)") == [True] * 4
    assert page.locator("script").count() == 0

    comparison, first, lost, sweep = page.locator("section").all()
    assert "channel.actuator.loss\t0.15\t1.0" in comparison.inner_text()
    assert f"{lossyloop.load(results_directory / MARKUP).cost:.5g}" in first.inner_text()
    assert "critical loss\t0.4444\t0.25" in first.inner_text()
    assert "diverged" in lost.inner_text()
    assert first.locator("pre").text_content() == (results_directory / MARKUP / "scenario.toml").read_text()
    for row in lossyloop.load_sweep(results_directory / "sweep").table().rows:
        assert "\t".join(row) in sweep.inner_text()


def test_report_several_loops_lists_each_beside_single_runs(results_directory, tmp_path):
    result = lossyloop.simulate("three-pendulums", set={"steps": 50}, out=tmp_path / "group")
    sources = result, tmp_path / "group" / "loops" / "pendulum-2", results_directory / "lost"
    text = lossyloop.report(*sources, out=tmp_path / "report.html").read_text()
    for name, loop in result.loops.items():
        assert f"{name}: completed after 50 steps, cost {loop.cost:.5g}" in text
    assert text.count("<img ") == 4  # the comparison of the two single runs, and each source's plot


def test_report_existing_file_is_not_overwritten(results_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, second = (
        lossyloop.report(results_directory / MARKUP),
        lossyloop.report(lossyloop.load(results_directory / MARKUP)),
    )
    assert (first.name, second.name) == ("report.html", "report-2.html")
    first.write_text("user content")
    with pytest.raises(lossyloop.BadInput, match="already exists"):
        lossyloop.report(results_directory / "lost", out=first)
    assert first.read_text() == "user content"


def test_report_directory_with_plugin_does_not_execute_it(tmp_path):
    (tmp_path / "plugin.py").write_text("class Loss:\n    def lost(self, k, rng):\n        return False\n")
    scenario = lossyloop.Scenario.load("aqc", {"channel.actuator.loss": {"kind": "plugin:Loss"}})
    directory = lossyloop.simulate(
        lossyloop.Scenario("plugin", scenario.data, tmp_path), out=tmp_path / "run"
    ).directory
    (directory / "plugin.py").write_text(f"open({str(tmp_path / 'executed')!r}, 'w')")
    assert (
        "does not load plugin:Loss" in lossyloop.report(directory, out=tmp_path / "report.html").read_text()
    )
    assert not (tmp_path / "executed").exists()


def test_report_run_without_steps_shows_status(results_directory, tmp_path):
    directory = shutil.copytree(results_directory / "lost", tmp_path / "empty")
    (directory / "trace.csv").write_text((directory / "trace.csv").read_text().partition("\n")[0] + "\n")
    summary = json.loads((directory / "summary.json").read_text())
    summary |= {"status": "aborted", "reason": "interrupted", "steps": 0, "peak": None, "final_norm": None}
    (directory / "summary.json").write_text(json.dumps(summary))
    text = lossyloop.report(directory, results_directory / MARKUP, out=tmp_path / "report.html").read_text()
    assert "aborted after 0 steps: interrupted" in text


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("summary.json", None, "contains no run or sweep"),
        ("summary.json", "{", "no readable summary.json"),
        ("summary.json", '{"format": 1}', "corrupt|no readable"),
        ("trace.csv", "k,cause\n1,none\n", "corrupt|cannot read"),
        ("trace.csv", None, "cannot read"),
        ("scenario.toml", "[", "not valid TOML"),
    ],
)
def test_report_corrupt_directory_raises_and_writes_no_file(
    results_directory, tmp_path, file, content, message
):
    directory = shutil.copytree(results_directory / MARKUP, tmp_path / "run")
    (directory / file).unlink()
    if content:
        (directory / file).write_text(content)
    with pytest.raises(lossyloop.BadInput, match=message):
        lossyloop.report(directory, out=tmp_path / "report.html")
    assert not (tmp_path / "report.html").exists()


def test_report_source_without_directory_raises_bad_input(tmp_path):
    process = run_cli("report", "missing", cwd=tmp_path)
    assert (process.returncode, process.stderr) == (2, "error: missing is not a directory\n")
    with pytest.raises(lossyloop.BadInput, match="has no output directory"):
        lossyloop.report(lossyloop.simulate())
