"""Where issues go, and with which token."""

import re
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field

import httpx

from episoded.schemas.errors import InputError

_PUBLIC_API = "https://api.github.com"
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_REPOSITORY = re.compile(r"[A-Za-z0-9][\w-]*/(?!\.+$)[\w.-]+", re.ASCII)
_REMOTE = re.compile(
    r"(?:\w+://)?(?:[^/]*@)?(?P<host>[^/:]+)(?::\d+(?=/))?[:/](?P<repository>.+?)(?:\.git)?/?"
)


@dataclass(frozen=True)
class Target:
    api: httpx.URL
    repository: str
    token: str = field(repr=False)

    @property
    def issues_url(self) -> str:
        return f"{str(self.api).rstrip('/')}/repos/{self.repository}/issues"


def find_target(repository: str | None, environment: Mapping[str, str]) -> Target:
    """Sends nothing."""
    api = _api(environment.get("GITHUB_API_URL", "").strip() or _PUBLIC_API)
    repository = checked_repository(repository or environment.get("GITHUB_REPOSITORY") or _origin(api))
    token = (environment.get("GH_TOKEN") or environment.get("GITHUB_TOKEN") or "").strip()
    if not token:
        raise InputError("No GitHub token. Set GITHUB_TOKEN to one that may write issues, or use --dry-run.")
    if not re.fullmatch("[!-~]+", token):
        raise InputError("The GitHub token holds a space or a character outside ASCII. Copy it again.")
    return Target(api, repository, token)


def checked_repository(name: str) -> str:
    if not _REPOSITORY.fullmatch(name):
        raise InputError("That is not the name of a repository. Give --repo OWNER/NAME.")
    return name


def _api(address: str) -> httpx.URL:
    remedy = "Set it to the API's root, such as https://HOST/api/v3."
    try:
        url = httpx.URL(address)
    except httpx.InvalidURL as error:
        raise InputError(f"GITHUB_API_URL is not a URL. {remedy}") from error
    if url.scheme not in ("http", "https") or not url.host or url.userinfo or url.query:
        raise InputError(f"GITHUB_API_URL is not a plain HTTP address. {remedy}")
    if url.scheme == "http" and url.host not in _LOOPBACK:
        raise InputError(f"GITHUB_API_URL would send the token unencrypted. {remedy}")
    return url


def _origin(api: httpx.URL) -> str:
    try:
        command = ["git", "config", "--get", "remote.origin.url"]
        url = subprocess.run(command, capture_output=True, text=True, timeout=10, check=False).stdout
    except (OSError, subprocess.TimeoutExpired):
        url = ""
    remote = _REMOTE.fullmatch(url.strip())
    # The same name on another host may be a stranger's repository.
    if remote is None or remote["host"].lower() != api.host.removeprefix("api."):
        raise InputError(f"This folder has no git origin on {api.host}. Give --repo OWNER/NAME.")
    return remote["repository"]
