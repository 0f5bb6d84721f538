"""Drives the page in headless Firefox, on the system's Vulkan driver."""

import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

import pytest
from selenium.webdriver import Firefox, FirefoxOptions, FirefoxService
from selenium.webdriver.common.by import By
from selenium.webdriver.remote.webelement import WebElement
from selenium.webdriver.support.wait import WebDriverWait

ROOT = Path(__file__).parents[2]
PREFERENCES = {
    "dom.webgpu.enabled": True,
    # Software adapters are on the list.
    "gfx.webgpu.ignore-blocklist": True,
    # Keeps the browser from calling home.
    "network.dns.disabled": True,
}
TIMEOUT_S = 600


@pytest.fixture(scope="module")
def page(site: str) -> Iterator[Firefox]:
    """The page once it has finished."""
    firefox, driver = (
        os.environ.get("FIREFOX") or shutil.which("firefox"),
        shutil.which("geckodriver"),
    )
    assert firefox, "put firefox on PATH, or name it in FIREFOX"
    assert driver, "put geckodriver on PATH"
    options = FirefoxOptions()
    options.binary_location = firefox
    options.add_argument("--headless")
    for name, value in PREFERENCES.items():
        options.set_preference(name, value)
    with Firefox(options, FirefoxService(driver)) as browser:
        browser.get(site)
        wait_for(browser, "#status[class]")
        yield browser


def wait_for(page: Firefox, selector: str) -> list[WebElement]:
    return WebDriverWait(page, TIMEOUT_S).until(
        lambda _: page.find_elements(By.CSS_SELECTOR, selector)
    )


def test_every_case_passes_and_the_benchmark_is_shown(page: Firefox) -> None:
    page.save_full_page_screenshot(str(ROOT / "target/web-firefox.png"))
    status = page.find_element(By.ID, "status").text
    link = page.find_element(By.ID, "report").get_attribute("href")
    assert link, status
    report = json.loads(unquote(link.partition(",")[2]))
    assert [(c["case"], c["reason"]) for c in report["cases"] if c["outcome"] != "ok"] == []
    cases = len(report["cases"])
    assert f"{cases} of {cases} cases passed" in status
    assert {row["rule"] for row in report["times"]} == {"adadelta", "adam", "yogi"}


def test_traces_pass(page: Firefox) -> None:
    traces = [str(path) for path in (ROOT / "tests/traces").iterdir()]
    page.find_element(By.ID, "files").send_keys("\n".join(traces))
    wait_for(page, f"#traces li:nth-child({len(traces)}) span")
    results = [item.text for item in page.find_elements(By.CSS_SELECTOR, "#traces li")]
    assert len(page.find_elements(By.CSS_SELECTOR, "#traces .ok")) == len(traces), results
