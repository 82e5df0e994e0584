import asyncio
import inspect
import os

import pytest
from hypothesis import settings

from tests.lab import ControlPlane, Sandbox, Unavailable
from tests.lab.programs import MODELLED, VERSION

settings.register_profile("quick", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("quick")

# Tables wrap at the width of the terminal, which differs between runners.
os.environ["COLUMNS"] = "120"


@pytest.fixture
def cluster():
    """A control plane of this test's own."""
    with ControlPlane() as plane:
        yield plane


@pytest.fixture(scope="module")
def shared_cluster():
    """A control plane for all tests of a module, which saves each of them its start."""
    with ControlPlane() as plane:
        yield plane


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if {"cluster", "shared_cluster"} & set(item.fixturenames):
            item.add_marker(pytest.mark.lab)
        if item.get_closest_marker("modern") and VERSION.split(".")[:2] < MODELLED.split(".")[:2]:
            item.add_marker(pytest.mark.skip(reason=f"KUBESTOW_LAB_VERSION is older than {MODELLED}"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if call.excinfo and call.excinfo.errisinstance(Unavailable) and os.environ.get("CI") != "true":
        report.outcome = "skipped"
        report.longrepr = (str(item.path), item.location[1] + 1, f"Skipped: {call.excinfo.value}")
    elif report.failed:
        for process in (process for sandbox in list(Sandbox.open) for process in sandbox.processes):
            report.sections.append((f"end of {process.log.name}", process.output()[-2000:]))
    return report


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Run each `async def` test on an event loop of its own."""
    test = pyfuncitem.obj
    if not inspect.iscoroutinefunction(test):
        return None
    arguments = {name: pyfuncitem.funcargs[name] for name in inspect.signature(test).parameters}
    asyncio.run(asyncio.wait_for(test(**arguments), 180))
    return True
