"""Answers that a healthy API server cannot be made to give, from a scripted one."""

import time
from contextlib import asynccontextmanager

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from kubestow.api.meta import Object
from kubestow.kube import errors
from kubestow.kube.backoff import Backoff
from kubestow.kube.client import Client, decoder
from kubestow.kube.informer import Informer
from kubestow.kube.kubeconfig import Server, User
from kubestow.kube.login import Login
from kubestow.kube.resources import PODS
from tests.kube.support import running, until

HANG_UP = None


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(Backoff, "delay", lambda _: 0.001)


def answer(status=200, body=None, retry_after=None):
    headers = {} if retry_after is None else {"Retry-After": str(retry_after)}
    return web.json_response(body or {}, status=status, headers=headers)


def page(*names, **metadata):
    return answer(body={"metadata": metadata, "items": [{"metadata": {"name": name}} for name in names]})


@asynccontextmanager
async def scripted(*answers):
    requests = []

    async def handle(request):
        requests.append(request)
        if len(requests) > len(answers) or answers[len(requests) - 1] is HANG_UP:
            request.transport.close()
            return web.Response()
        return answers[len(requests) - 1]

    async with RawTestServer(handle) as server:
        login = Login(Server(str(server.make_url(""))), User(token="secret"))
        async with Client(login) as client:
            yield client, requests


async def test_a_write_is_repeated_after_the_wait_that_the_server_asks_for():
    async with scripted(answer(429, retry_after=1), answer(201, {"ok": True})) as (client, _):
        began = time.monotonic()
        assert await client.create(PODS, {}) == {"ok": True}
        assert time.monotonic() - began >= 1


@pytest.mark.parametrize(
    ("first", "error"),
    [(429, errors.TooManyRequests), (500, errors.ApiError), (307, errors.ApiError), (HANG_UP, errors.Unreachable)],
)
async def test_any_other_write_is_sent_once(first, error):
    async with scripted(first and answer(first), answer()) as (client, requests):
        with pytest.raises(error):
            await client.create(PODS, {})
    assert len(requests) == 1


async def test_a_read_is_repeated_but_not_for_ever():
    async with scripted(answer(503), HANG_UP, answer(429), answer(body={"ok": True})) as (client, _):
        assert await client.get(PODS, "a") == {"ok": True}
    async with scripted(*(answer(429, retry_after=0) for _ in range(9))) as (client, requests):
        with pytest.raises(errors.TooManyRequests):
            await client.get(PODS, "a")
    assert len(requests) == 5


async def test_a_list_that_expires_between_pages_starts_again():
    async with scripted(page("stale", **{"continue": "1"}), answer(410), page("fresh")) as (client, _):
        assert [each.name for each in await client.list(PODS, decoder(Object))] == ["fresh"]


async def test_an_informer_resumes_from_a_bookmark_and_lists_again_when_that_is_gone(monkeypatch):
    monkeypatch.setattr("kubestow.kube.informer.SETTLED_SECONDS", 0)
    bookmark = web.Response(text='{"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": "7"}}}\n')
    gone = web.Response(text='{"type": "ERROR", "object": {"code": 410, "reason": "Expired"}}\n')
    async with scripted(page("a", resourceVersion="3"), bookmark, gone, page("b")) as (client, requests):
        informer = Informer(client, PODS, decoder(Object))
        async with running(informer.run()):
            await until(lambda: list(informer.items) == ["b"])
    assert [each.query.get("resourceVersion") for each in requests[:4]] == [None, "3", "7", None]


async def test_a_web_page_is_not_taken_for_an_api_server_and_gets_no_token_over_http():
    async with scripted(web.Response(text="<html>Sign in</html>")) as (client, requests):
        with pytest.raises(errors.Unreachable, match="does not answer like an API server"):
            await client.list(PODS, bytes)
    assert "Authorization" not in requests[0].headers


@pytest.mark.parametrize("name", ["", ".", ".."])
def test_a_missing_name_never_becomes_the_whole_collection(name):
    with pytest.raises(ValueError, match="cannot name"):
        PODS.path(name, "default")


def test_a_name_stays_one_path_segment():
    assert PODS.path("a/b?c", "d") == "/api/v1/namespaces/d/pods/a%2Fb%3Fc"


@pytest.mark.parametrize(("resume", "want"), [(True, ["list", "7", "9", "9", "list"]), (False, ["list", "7", "list"])])
async def test_an_interrupted_watch_resumes_only_if_asked_to_and_only_until_its_version_is_gone(resume, want):
    bookmark = '{"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": "9"}}}\n'
    throttled = web.Response(text=bookmark + '{"type": "ERROR", "object": {"code": 429}}\n')
    async with scripted(page("a", resourceVersion="7"), throttled, answer(429), answer(410)) as (client, requests):
        informer = Informer(client, PODS, decoder(Object), resume=resume)
        async with running(informer.run()):
            await until(lambda: len(requests) >= len(want))
    assert [each.query["resourceVersion"] if "watch" in each.query else "list" for each in requests][
        : len(want)
    ] == want


async def test_a_lost_connection_costs_a_resuming_informer_no_list():
    async with scripted(page("a", resourceVersion="7")) as (client, requests):
        informer = Informer(client, PODS, decoder(Object), resume=True)
        async with running(informer.run()):
            await until(lambda: len(requests) > 6)
            assert isinstance(informer.error, errors.Unreachable)
            assert not informer.in_sync
    assert {each.query.get("resourceVersion") for each in requests[1:]} == {"7"}
