"""Element factories. All text goes into labels and buttons, which never parse it as markup."""

from nicegui import ui


def create_container(classes: str, tag: str = "div") -> ui.element:
    """Create an empty HTML element with CSS classes."""
    return ui.element(tag).classes(classes)


def create_label(text: str = "", classes: str = "") -> ui.label:
    """Create a text element with CSS classes."""
    return ui.label(text).classes(classes)


def create_button(text: str, icon: str | None = None) -> ui.button:
    """Create a flat button. `icon` is the name of a Material icon."""
    return ui.button(text, icon=icon, color=None).props("flat no-caps no-wrap dense :ripple=false")


def create_canvas(name: str, description: str) -> ui.element:
    """Create the canvas that frames address as `name`. `description` is its accessible name."""
    element = ui.element("canvas")
    element.props.update({"data-canvas": name, "role": "img", "aria-label": description})
    return element


def create_legend_entry(text: str, colour: str, style: str) -> None:
    """Create a labelled colour swatch. `style` is "solid", "dashed" or "block"."""
    with create_container("legend-entry"):
        create_container(f"swatch {style}").style(f"color: {colour}")
        create_label(text)


def set_data_attribute(element: ui.element, name: str, value: str) -> None:
    """Set `data-NAME` for the style sheet, only if it differs, because each update renders the page."""
    if element.props.get(f"data-{name}") != value:
        element.props[f"data-{name}"] = value
        element.update()
