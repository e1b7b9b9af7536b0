"""An admin's work on the pages of settings and hooks, in a browser."""

import os
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import expect

from support.browser import fits_the_screen, log_in, refusal
from support.receiver import running_receiver
from support.reports import report
from support.server import COMMAND, environment
from support.site import TOKEN, running_site
from ulpwatch_service.hooks.outbox import send_next_event

pytestmark = pytest.mark.only_on("sqlite")


def open_project(page, url):
    log_in(page, url, TOKEN, "/settings")
    page.locator("summary", has_text="demo").click()
    return page.locator("details", has_text="demo")


def save(form):
    form.get_by_role("button", name="Save").click()
    expect(form.get_by_role("status")).to_contain_text("Saved")


def test_an_admin_makes_a_project_public_and_a_visitor_sees_only_that(
    tmp_path, repo, database_url, page, phone
):
    with running_site(tmp_path / "data", database_url, repo, private=True) as site:
        site.register(repo, "hidden")
        site.judge(report())
        phone.goto(f"{site.url}/projects/demo")
        expect(phone.locator("h1")).to_have_text("Log in")
        form = open_project(page, site.url)
        form.get_by_label("Who may read it").select_option(label="Anyone: it is public")
        save(form)
        phone.goto(site.url)
        expect(phone.locator(".project h2")).to_have_text(["demo"])
        phone.get_by_role("link", name="demo").tap()
        expect(phone.locator("#commits")).to_contain_text("pass")
        phone.goto(f"{site.url}/projects/hidden")
        expect(phone.locator("h1")).to_have_text("Log in")


def test_an_older_tab_saves_only_what_was_edited_in_it(site, phone):
    def stored():
        return [site.get("/projects/demo")[name] for name in ("pools", "poll_seconds", "subfolder")]

    form = open_project(phone, site.url)
    site.http.patch("/api/v1/projects/demo", json={"pools": ["h100"]}).raise_for_status()
    form.get_by_label("Poll every").fill("60")
    form.get_by_role("button", name="Save").tap()
    expect(form.get_by_label("Pools")).to_have_value("h100")
    expect(form.get_by_role("status")).to_contain_text("Saved")
    assert stored() == [["h100"], 60, ""] and fits_the_screen(phone)

    site.http.patch("/api/v1/projects/demo", json={"pools": ["a100"]}).raise_for_status()
    form.get_by_label("Pools").fill("cpu")
    form.get_by_label("Subfolder").fill("ops")
    expect(form.get_by_role("status")).to_have_count(0)
    form.get_by_role("button", name="Save").tap()
    assert "Someone has changed the pools" in refusal(phone, 409)
    assert stored() == [["a100"], 60, ""]


def test_the_pages_lead_to_a_workers_command_that_runs_as_it_is(site, page, tmp_path):
    site.http.patch("/api/v1/projects/demo", json={"pools": ["cpu-2"]}).raise_for_status()
    log_in(page, site.url, TOKEN, "/projects/demo")
    page.get_by_role("link", name="make a worker's token").click()
    tokens = page.locator("#tokens")
    expect(tokens).to_contain_text("worker claims and finishes jobs")
    tokens.get_by_label("Name").fill("rack")
    tokens.get_by_label("Scope").select_option("worker")
    tokens.get_by_role("button", name="Make a token").click()
    command = tokens.locator(".command code", has_text="ulpwatch worker").inner_text()
    path = f"{Path(COMMAND).parent}:{os.environ['PATH']}"
    done = subprocess.run(
        ["sh", "-c", f"{command} --until-idle"],
        cwd=tmp_path,
        env=environment(PATH=path, ULPWATCH_SANDBOX="off"),
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (done.returncode, "The pool cpu-2 has no work left" in done.stdout) == (0, True), done


def test_a_hook_shows_what_became_of_its_test_without_a_reload(site, phone, clock):
    def try_once():
        clock.shift(300)
        assert send_next_event(site.database, site.mirrors.github)

    def send_a_test():
        with phone.expect_navigation():
            card.get_by_role("button", name="Send a test").tap()
        expect(card).to_contain_text("1 message is being sent")

    log_in(phone, site.url, TOKEN, "/settings/projects/demo/hooks")
    section = phone.locator("#notifications")
    with running_receiver() as receiver:
        for name in ("#kernels", "#on-call"):
            section.get_by_label("Name").fill(name)
            section.get_by_label("Address").fill(f"{receiver.url}/{name[1:]}")
            section.get_by_role("button", name="Add").tap()
            expect(card := section.locator(".card", has_text=name)).to_be_visible()
        send_a_test()
        receiver.refusals += [(404, {})] * 4
        for _ in range(4):
            try_once()
        expect(card).to_contain_text("127.0.0.1 answered with 404")
        assert "a hook fails" in site.http.get("/settings").text
        send_a_test()
        try_once()
    expect(card).to_contain_text("Last delivered")
    expect(card).to_contain_text("1 message was dropped")
    expect(card).not_to_contain_text("being sent")
    assert len(receiver.bodies("/on-call")) == 1 and fits_the_screen(phone)
    assert [hook["dropped"] for hook in site.get("/projects/demo/hooks")["items"]] == [0, 1]
