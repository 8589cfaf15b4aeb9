"""The demo's dashboard in headless Chromium. It leaves pictures in the folder that SCREENSHOTS names, if set."""

import json
import os
import shutil
import threading
import urllib.parse
import urllib.request
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

from selenium import webdriver
from selenium.common.exceptions import StaleElementReferenceException
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

from binary import recoflow

HOME, KEY = f"http://{os.environ['SERVICE']}/", os.environ["RECOFLOW_ADMIN_KEY"]
MARKUP = "<img src=x onerror=alert(1)>&amp;"
os.environ["no_proxy"] = "127.0.0.1,localhost"


def ask(path, method="GET", body=None):
    request = urllib.request.Request(HOME + path, body and json.dumps(body).encode(), method=method)
    request.add_header("Authorization", f"Bearer {KEY}")
    with urllib.request.urlopen(request) as answer:
        return json.loads(answer.read() or "null")


def wait(condition):
    WebDriverWait(browser, 90, 0.05, [StaleElementReferenceException]).until(lambda _: condition())


def shows(*texts):
    wait(lambda: all(text in browser.find_element(By.TAG_NAME, "main").text for text in texts))


def press(selector):
    wait(lambda: browser.find_element(By.CSS_SELECTOR, selector).click() is None)


def enter(text):
    field = browser.find_element(By.CSS_SELECTOR, "main input")
    field.clear()
    field.send_keys(text + "\n")


def picture(name):
    assert browser.execute_script("return document.documentElement.scrollWidth <= innerWidth"), name
    if folder := os.environ.get("SCREENSHOTS"):
        browser.save_screenshot(f"{folder}/{name}.png")


def views():
    browser.get(HOME)
    shows("Admin key")
    enter("wrong")
    shows("That is not the admin key")
    enter(KEY)
    overview = ask("dashboard/overview")
    shows("Live generation", f"{overview['summary']['users']:,}", "published", overview["hot"][0][1]["title"])
    browser.get_log("browser")

    press("#simulate")
    shows("feed", "events")
    wait(lambda: len(browser.find_elements(By.CSS_SELECTOR, "svg.chart")) == 2)
    press("a[href='#experiments']")
    shows("blend-or-als", "Clicks: plain-als against blend")
    press("#simulate")
    picture("experiments")
    press("nav a[href='#overview']")
    shows("Live generation", "best baseline")
    picture("first-run")
    recoflow("run --config recoflow-data/demo/recoflow.toml")
    wait(lambda: len(browser.find_elements(By.CSS_SELECTOR, "svg.chart circle")) == 4)
    picture("overview")

    user = next(u for u in overview["demo_users"] if ask(f"v1/users/{u}/recommendations")["variant"] == "blend")
    press("a[href='#user']")
    shows("Look up a user")
    enter(user)
    first = ask(f"v1/users/{user}/recommendations?details=true")["items"][0]["details"]
    shows(f"User {user}", "History", first["title"], "near their")
    picture("user")
    press("td button")
    wait(lambda: first["title"] in browser.find_element(By.CSS_SELECTOR, ".uneven table").text)
    press(".uneven td a")
    shows(first["title"], "Reads", "Similar items", "offered")
    picture("item")

    ask(f"v1/items/{urllib.parse.quote(MARKUP, safe='')}", "PUT", {"title": MARKUP, "tags": [MARKUP]})
    enter(MARKUP)
    wait(lambda: browser.find_element(By.TAG_NAME, "h1").text == MARKUP)
    assert not browser.find_elements(By.CSS_SELECTOR, "main img")
    loaded = browser.execute_script("return performance.getEntriesByType('resource').map(entry => entry.name)")
    assert loaded and all(url.startswith(HOME) for url in loaded), loaded
    assert not browser.get_log("browser")


def other_site():
    """A page from another origin posts to the feed, which needs no key here."""
    Path("other.html").write_text("<title>Another site</title>")
    server = HTTPServer(("127.0.0.1", 0), SimpleHTTPRequestHandler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    browser.get(f"http://127.0.0.1:{server.server_port}/other.html")
    post = "fetch(arguments[0], {method: 'POST', mode: 'no-cors'}).then(() => arguments[1]())"
    browser.execute_async_script(post, HOME + "v1/users/visitor/feed")
    assert ask("v1/users/visitor/feed", "POST")["previous"] == 0


options = webdriver.ChromeOptions()
options.binary_location = shutil.which("chromium")
for flag in ["headless", "no-sandbox", "disable-background-networking", "window-size=1280,1000", "hide-scrollbars"]:
    options.add_argument(f"--{flag}")
options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as browser:
    views()
    other_site()
