"""A pytest plugin for left_out.txt. pytest's own --deselect matches prefixes and ignores typos."""

import pytest


def pytest_addoption(parser):
    parser.addoption("--leave-out", action="append", default=[], metavar="TEST")


def pytest_collection_modifyitems(config, items):
    left_out = []
    for name in config.getoption("--leave-out"):
        matches = [item for item in items if name in (item.nodeid, item.nodeid.split("[")[0])]
        if not matches:
            raise pytest.UsageError(f"left_out.txt names {name}, which matches no test")
        left_out += matches
    config.hook.pytest_deselected(items=left_out)
    items[:] = [item for item in items if item not in left_out]
