"""Chromium and Firefox behind one small interface. Both are kept off the network."""

import shutil
import socket
from contextlib import contextmanager

import pytest

_CHROMIUM_OFFLINE = [
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
_FIREFOX_OFFLINE = {
    "network.dns.disabled": True,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
}
_UNTIL = "new Promise((done) => {{ const look = () => ({}) ? done(true) : setTimeout(look, 10); look(); }})"


def _program(*names):
    return next(filter(None, map(shutil.which, names)), None) or pytest.skip(f"needs {names[0]} on the PATH")


class Tab:
    def count(self, selector):
        return len(self.each(selector, "1"))

    def texts(self, selector):
        """Of those that show."""
        return [text for text in self.each(selector, "e.checkVisibility() ? e.innerText : null") if text is not None]

    def each(self, selector, expression):
        return self.value(f"[...document.querySelectorAll({selector!r})].map((e) => {expression})")

    def until(self, condition):
        self.value(f"Promise.race([{_UNTIL.format(condition)}, new Promise((_, fail) => setTimeout(fail, 20000))])")

    def back(self):
        self.value("new Promise((done) => { addEventListener('popstate', () => setTimeout(done)); history.back(); })")


class ChromiumTab(Tab):
    def __init__(self, page):
        self.page = page
        self.value, self.click, self.reload, self.press = page.evaluate, page.click, page.reload, page.keyboard.press

    def open(self, address, width=1200):
        self.page.set_viewport_size({"width": width, "height": 800})
        self.page.goto(address)

    def type(self, selector, text):
        self.page.locator(selector).press_sequentially(text)

    def screenshot(self):
        return self.page.screenshot()


class FirefoxTab(Tab):
    def __init__(self, client):
        self.client, self.reload = client, client.refresh

    def open(self, address, width=1200):
        # A window cannot be as narrow as a phone, but the page inside it can.
        with self.client.using_context("chrome"):
            self.client.execute_script(f"gBrowser.selectedBrowser.style.maxWidth = '{width}px'")
        self.client.navigate("about:blank")
        self.client.navigate(address)

    def value(self, expression):
        return self.client.execute_script(f"return {expression}", sandbox=None)

    def click(self, selector):
        self.value(f"document.querySelector({selector!r}).scrollIntoView({{block: 'center'}})")
        self.client.find_element("css selector", selector).click()

    def type(self, selector, text):
        self.client.find_element("css selector", selector).send_keys(text)

    def press(self, key):
        code = {"Tab": "\ue004", "Enter": "\ue006", "ArrowRight": "\ue014", "ArrowDown": "\ue015"}[key]
        self.client.actions.sequence("key", "keyboard").key_down(code).key_up(code).perform()

    def screenshot(self):
        return self.client.screenshot(format="binary", full=False)


@contextmanager
def chromium():
    program = _program("chromium", "chromium-browser", "google-chrome")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=_CHROMIUM_OFFLINE)


@contextmanager
def firefox(folder):
    program = _program("firefox", "firefox-esr")
    marionette = pytest.importorskip("marionette_driver.marionette")
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    client = marionette.Marionette(
        port=port,
        bin=program,
        app="fxdesktop",
        headless=True,
        prefs=_FIREFOX_OFFLINE,
        workspace=str(folder),
        gecko_log=str(folder / "gecko.log"),
    )
    try:
        client.start_session()
        client.set_window_rect(width=1200, height=900)
        yield FirefoxTab(client)
    finally:
        client.cleanup()
