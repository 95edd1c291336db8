"""These read settings only; no client is made."""

import subprocess

import pytest

from episoded.analysis.github.target import find_target
from episoded.schemas.errors import InputError

SETTINGS = {"GITHUB_API_URL": "https://localhost/api/v3/", "GITHUB_TOKEN": "synthetic"}


@pytest.fixture
def clone_of(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def clone_of(url):
        subprocess.run(["git", "init", "--quiet"], check=True)
        subprocess.run(["git", "remote", "add", "origin", url], check=True)

    return clone_of


@pytest.mark.parametrize(
    "url",
    ["git@localhost:acme/shop.git", "https://me:x@localhost/acme/shop", "ssh://git@localhost:22/acme/shop/"],
)
def test_the_repository_defaults_to_the_git_origin(clone_of, url):
    clone_of(url)
    assert find_target(None, SETTINGS).issues_url == "https://localhost/api/v3/repos/acme/shop/issues"


def test_an_origin_on_another_host_is_not_taken_for_the_repository(clone_of):
    clone_of("git@127.0.0.1:acme/shop.git")
    with pytest.raises(InputError, match="Give --repo"):
        find_target(None, SETTINGS)


@pytest.mark.parametrize("name", ["shop", "acme/..", "acme/shop/pulls", "acme/shop?x", "acme/shop\n"])
def test_a_repository_is_an_owner_and_a_name(name):
    with pytest.raises(InputError, match="OWNER/NAME"):
        find_target(name, SETTINGS)


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ({"GITHUB_API_URL": "localhost"}, "not a plain HTTP address"),
        ({"GITHUB_API_URL": "http://localhost:x"}, "not a URL"),
        ({"GITHUB_TOKEN": "two words"}, "holds a space"),
    ],
)
def test_a_bad_setting_is_named(setting, cause):
    with pytest.raises(InputError, match=cause):
        find_target("acme/shop", SETTINGS | setting)
