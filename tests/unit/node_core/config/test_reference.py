"""docs/scenarios.md, and the pages that it links for each kind, agree with the configuration structs."""

import re

import pytest
from support import ROOT

from node_core.config.base import get_fields
from node_core.config.channel_config import ChannelConfig, LinkConfig, OutageConfig
from node_core.config.controller_config import ControllerConfig
from node_core.config.fields import Choice
from node_core.config.plant_config import (
    CostConfig,
    KicksConfig,
    PlantConfig,
    RandomStateConfig,
    SwitchConfig,
)
from node_core.config.registry import KINDS, get_implementation
from node_core.config.scenario_config import ChangeConfig, ClockConfig, RecordConfig, ScenarioConfig

DOCS = ROOT / "docs"
REFERENCE = (DOCS / "scenarios.md").read_text(encoding="utf-8")
# A part of each section's heading, and the structs that the section describes besides those of kinds.
SECTION_STRUCTS = {
    "clock": [ClockConfig, RecordConfig],
    "[plant]": [PlantConfig, RandomStateConfig, KicksConfig, SwitchConfig],
    "[channel.": [ChannelConfig, LinkConfig, OutageConfig],
    "[controller]": [ControllerConfig],
    "[cost]": [CostConfig],
    "[[change]]": [ChangeConfig],
}
CATEGORY_SECTIONS = {"plant": "[plant]", "controller": "[controller]"}
CATEGORY_SECTIONS |= dict.fromkeys(["loss", "delay", "quantizer"], "[channel.")
ALL_KINDS = [(category, kind) for category in CATEGORY_SECTIONS for kind in KINDS[category]]
# The other categories have a table of kinds in a section of another page.
OTHER_SECTIONS = {
    "estimator": ("control.md", "Estimators"),
    "signal": ("control.md", "References"),
    "trigger": ("control.md", "Event triggering"),
    "scheduler": ("loops.md", "Schedulers"),
}


def get_section(heading, page=REFERENCE):
    (section,) = [text for text in page.split("\n## ")[1:] if heading in text.partition("\n")[0]]
    return section


def get_kind_fields(category, kind):
    return get_fields(get_implementation(category, kind).config_type)


def list_code_spans(text):
    return re.findall(r"`([^`\n]+)`", re.sub(r"```.*?```", "", text, flags=re.S))


def find_code_words(text):
    """Return the words in the text's code spans and TOML blocks."""
    code = [*list_code_spans(text), *re.findall(r"```toml\n(.*?)```", text, re.S)]
    return set(re.findall(r"module:Class|[\w-]+", " ".join(code)))


def list_table_rows(text, header_pattern):
    """Return the cells of each body row, for the tables whose header line matches the pattern."""
    rows = []
    for table in re.findall(r"(?m)(?:^\|.*\n)+", text):
        header, _, *lines = table.splitlines()
        if re.match(header_pattern, header):
            rows += [[cell.strip() for cell in line[1:-1].split("|")] for line in lines]
    return rows


def list_linked_pages(category, kind):
    """Return the pages that the kind's row in the reference links to."""
    if (category, kind) == ("loss", "trace"):
        return ["recordings.md"]
    rows = list_table_rows(get_section(CATEGORY_SECTIONS[category]), r"\| `kind`")
    text = " ".join(cell for row in rows if kind in list_code_spans(row[0]) for cell in row)
    return re.findall(r"\]\(([\w-]+\.md)", text)


def is_existing_key(config_type, path):
    """Return whether a dotted key exists in the struct or in its nested tables."""
    *tables, name = path.split(".")
    for table in tables:
        config_type = get_fields(config_type)[table].field_type.config_type
    return name in get_fields(config_type)


def test_reference_names_every_top_level_key():
    headings = " ".join(re.findall(r"(?m)^## .*", REFERENCE))
    assert get_fields(ScenarioConfig).keys() - find_code_words(get_section("clock") + headings) == set()


@pytest.mark.parametrize("heading", SECTION_STRUCTS)
def test_reference_section_names_every_common_key(heading):
    keys = {name for config_type in SECTION_STRUCTS[heading] for name in get_fields(config_type)}
    assert keys - find_code_words(get_section(heading)) == set()


@pytest.mark.parametrize(("category", "kind"), ALL_KINDS)
def test_reference_or_linked_page_names_every_key_of_kind(category, kind):
    words = find_code_words(get_section(CATEGORY_SECTIONS[category]))
    assert kind in words
    for page in list_linked_pages(category, kind):
        words |= find_code_words((DOCS / page).read_text(encoding="utf-8"))
    assert get_kind_fields(category, kind).keys() - words == set()


@pytest.mark.parametrize(
    ("heading", "config_type"),
    [("clock", ScenarioConfig), ("[plant]", PlantConfig), ("[channel.", LinkConfig)],
)
def test_reference_key_table_lists_only_existing_keys(heading, config_type):
    keys = [
        key for row in list_table_rows(get_section(heading), r"\| Key ") for key in list_code_spans(row[0])
    ]
    assert keys
    assert [key for key in keys if not is_existing_key(config_type, key)] == []


@pytest.mark.parametrize("category", ["plant", "controller"])
def test_reference_kind_table_lists_only_existing_kinds_and_keys(category):
    pages = sorted({page for kind in KINDS[category] for page in list_linked_pages(category, kind)})
    rows = list_table_rows(get_section(CATEGORY_SECTIONS[category]), r"\| `kind`")
    assert {kind for row in rows for kind in list_code_spans(row[0])} == KINDS[category].keys()
    for page in pages:
        page_rows = list_table_rows((DOCS / page).read_text(encoding="utf-8"), r"\| `kind`")
        rows += [row for row in page_rows if set(list_code_spans(row[0])) <= KINDS[category].keys()]
    for row in rows:
        for kind in list_code_spans(row[0]):
            fields = get_kind_fields(category, kind)
            choices = [field.field_type for field in fields.values() if isinstance(field.field_type, Choice)]
            values = {name for choice in choices for name in choice.names}
            names = {span.partition(" =")[0] for span in list_code_spans(row[-1])}
            assert names - fields.keys() - values == set(), kind


@pytest.mark.parametrize("category", sorted(KINDS.keys() - CATEGORY_SECTIONS.keys()))
def test_other_page_lists_exactly_the_kinds_and_their_keys(category):
    page, heading = OTHER_SECTIONS[category]
    section = get_section(heading, (DOCS / page).read_text(encoding="utf-8"))
    documented = {
        kind: set(list_code_spans(row[-1]))
        for row in list_table_rows(section, r"\| `kind`")
        for kind in list_code_spans(row[0])
    }
    common_keys = {"kind", "feedforward"}
    assert documented == {
        kind: get_kind_fields(category, kind).keys() - common_keys for kind in KINDS[category]
    }


def test_reference_inline_link_tables_have_only_existing_keys():
    category, form_count = None, 0
    for row in list_table_rows(get_section("[channel."), r"\| Key "):
        category = row[0].strip("`") or category
        for kind, keys in re.findall(r'`\{ kind = "([^"]+)"([^}]*)\}`', row[-1]):
            assert set(re.findall(r", (\w+)", keys)) - get_kind_fields(category, kind).keys() == set(), kind
            form_count += 1
    assert form_count >= 8


def test_linked_page_key_tables_list_only_existing_keys():
    page_keys = {}
    for category, kind in ALL_KINDS:
        for page in list_linked_pages(category, kind):
            page_keys.setdefault(page, set()).update(get_kind_fields(category, kind))
    documented_keys = set()
    for page, existing_keys in page_keys.items():
        rows = list_table_rows((DOCS / page).read_text(encoding="utf-8"), r"\| Key (of `|\| Default)")
        keys = {key for row in rows for key in list_code_spans(row[0])}
        assert keys - existing_keys == set(), page
        documented_keys |= keys
    assert documented_keys >= {"policy", "poles", "probe", "reset"}
