"""Extraction and execution of the examples in Markdown pages."""

import re
import shlex
import shutil
import subprocess
import sys

SHELL_LANGUAGES = "(?:sh|bash|console|)"


def list_pages(root):
    """Return the pages of the manual in the source tree at `root`."""
    return [root / "README.md", root / "CHANGELOG.md", *sorted((root / "docs").glob("*.md"))]


def extract_code_blocks(page, language, *, include_not_run=False):
    """Return the fenced blocks whose info string matches the regular expression `language`.

    A block after the comment `<!-- not run -->` is returned only with `include_not_run`.
    """
    pattern = r"(<!-- not run -->\n+)?^```(\w*)\n(.*?)^```"
    return [
        text
        for marker, info, text in re.findall(pattern, page.read_text(encoding="utf-8"), re.S | re.M)
        if re.fullmatch(language, info) and (include_not_run or not marker)
    ]


def extract_commands(page):
    """Return the argument list of each `lossyloop` command in the page's shell blocks."""
    script = "".join(extract_code_blocks(page, SHELL_LANGUAGES, include_not_run=True)).replace("\\\n", " ")
    lines = re.findall(r"(?m)(?:^|[ /])lossyloop ([a-z][^\n|&>]*)", script)
    return [shlex.split(line, comments=True) for line in lines]


def copy_examples(root, directory):
    """Make the files of `root`/examples available in `directory`, with and without that path prefix."""
    shutil.copytree(root / "examples", directory / "examples")
    shutil.copytree(root / "examples", directory, dirs_exist_ok=True)


def run_python_examples(page, directory):
    """Run the page's Python blocks as one script in a new interpreter, and assert that it succeeds."""
    script = directory / "page.py"
    script.write_text("\n".join(extract_code_blocks(page, "python")), encoding="utf-8")
    completed = subprocess.run([sys.executable, script], cwd=directory, capture_output=True, text=True)
    assert completed.returncode == 0, completed.stderr
    assert "Traceback" not in completed.stderr, completed.stderr
