"""Operating and reading the page in a browser."""

import re

from playwright.sync_api import expect
from support import wait_until


def locate_status(page, run_id):
    return page.locator(f".run[data-run='{run_id}'] .state")


def click_slider(page, control, fraction):
    box = page.locator(f"[data-control={control}] .q-slider").bounding_box()
    page.mouse.click(box["x"] + fraction * box["width"], box["y"] + box["height"] / 2)


def click_button(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def wait_for_confirmation(page, text, count=1):
    """Return the step at which each run applied the change."""
    entries = page.locator(".entry:not(.notice)").filter(has=page.get_by_text(text, exact=True))
    expect(entries).to_have_count(count)
    return [int(entry.rpartition(" ")[2].replace(",", "")) for entry in entries.all_inner_texts()]


def measure_colour_fraction(page, name, colour):
    """Return the fraction of a canvas's pixels that have `colour`."""
    return page.locator(f"[data-canvas={name}]").evaluate(
        """(canvas, colour) => {
            const {data} = canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height);
            let count = 0;
            for (let i = 0; i < data.length; i += 4) count += colour.every((c, j) => data[i + j] == c);
            return 4 * count / data.length;
        }""",
        colour,
    )


def record_canvas_labels(page):
    """Collect each text that is painted on a canvas in the page's `labels` set."""
    page.evaluate("""() => {
        const prototype = CanvasRenderingContext2D.prototype, fillText = prototype.fillText;
        window.labels = new Set();
        prototype.fillText = function (text, ...args) {
            labels.add(text);
            fillText.call(this, text, ...args);
        };
    }""")


def wait_for_label(page, text):
    page.wait_for_function("text => labels.has(text)", arg=text)


def read_displayed_step(page):
    digits = re.sub(r"\D", "", page.locator(".run .step").first.inner_text())
    return int(digits or 0)


def wait_for_steps(page, count):
    target_step = read_displayed_step(page) + count
    wait_until(lambda: read_displayed_step(page) >= target_step, what="the step counter to advance")
