"""Real Chromium. A console error, or a request to another host, fails the test."""

import re
from contextlib import contextmanager
from urllib.parse import urlsplit

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright

from harness.needs import require_program

VIEWPORT_WIDTHS = {"desktop": 1280, "tablet": 820, "phone": 360}

expect.set_options(timeout=60_000)


@contextmanager
def launch_chromium(camera=None):
    """`camera` is an MJPEG or Y4M file, which Chromium loops as its fake camera."""
    fake_camera_flags = [
        "--use-fake-ui-for-media-stream",
        "--use-fake-device-for-media-stream",
        f"--use-file-for-fake-video-capture={camera}",
    ]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=require_program("chromium"), args=fake_camera_flags if camera else []
        )
        try:
            yield browser
        finally:
            browser.close()


@contextmanager
def open_page(browser, link, path=None, expected_error=None):
    """A page that has followed the dashboard's link, and then gone to `path`."""
    errors, hosts, dashboard_url = [], set(), urlsplit(link)
    size = {"width": VIEWPORT_WIDTHS["desktop"], "height": 800}
    with browser.new_context(
        viewport=size, base_url=f"{dashboard_url.scheme}://{dashboard_url.netloc}"
    ) as context:
        context.set_default_timeout(60_000)
        context.on(
            "console", lambda message: message.type == "error" and errors.append(message.text)
        )
        context.on("weberror", lambda event: errors.append(str(event.error)))
        context.on("request", lambda request: hosts.add(urlsplit(request.url).netloc))
        page = context.new_page()
        page.on("websocket", lambda socket: hosts.add(urlsplit(socket.url).netloc))
        try:
            page.goto(link)
            if path:
                page.goto(path)
            yield page
        except Exception as failure:
            failure.add_note(f"The console's errors: {errors}")
            raise
    assert [e for e in errors if not (expected_error and re.search(expected_error, e))] == []
    assert hosts - {""} == {dashboard_url.netloc}


def locate_part(parent, name):
    return parent.locator(f"[data-part={name}]")


def type_into_fields(page, first_value, *other_values):
    """Types into the field that has the focus, and with Tab into those after it."""
    page.keyboard.type(first_value)
    for value in other_values:
        page.keyboard.press("Tab")
        page.keyboard.type(value)


def press_if_enabled(button):
    """Click `button` unless it is disabled, as a stalled video can cause. Return whether it was."""
    return button.evaluate("it => !it.disabled && (it.click(), true)")


def check_page(page):
    """Assert that `page` passes axe, and that at each width it fits and keeps Stop in view."""
    results = Axe().run(page)
    assert results.violations_count == 0, results.generate_report()
    original_size = page.viewport_size
    for width in VIEWPORT_WIDTHS.values():
        page.set_viewport_size({"width": width, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        if page.locator("#stop-all").count():
            page.evaluate("scrollTo(0, document.body.scrollHeight)")
            expect(page.locator("#stop-all")).to_be_in_viewport(ratio=1)
    page.set_viewport_size(original_size)
    page.evaluate("scrollTo(0, 0)")
