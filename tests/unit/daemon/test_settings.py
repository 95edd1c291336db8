"""Loading the settings, and the profile that they name."""

import os

import pytest

from episoded.daemon.settings import load_settings
from episoded.schemas.errors import InputError
from episoded.schemas.profile import load_profile


def test_variables_override_the_file_and_paths_are_relative_to_it(tmp_path, monkeypatch):
    (tmp_path / "e.toml").write_bytes(
        'profile = "p.toml"\r\nport = 1\r\ndata_dir = ""\r\n[stomp]\r\nport = 2'.encode("utf-16")
    )
    variables = {
        "EPISODED_CONFIG": str(tmp_path / "e.toml"),
        "EPISODED_PORT": "3",
        "ACTIVEMQ_HOST": "127.0.0.9",
    }
    monkeypatch.setattr(os, "environ", os.environ | variables)
    settings = load_settings()
    assert (settings.port, settings.stomp.host, settings.stomp.port) == (3, "127.0.0.9", 2)
    assert (settings.profile, settings.data_dir) == (str(tmp_path / "p.toml"), None)


def test_a_profile_that_extends_replaces_only_the_same_message_and_consumer(tmp_path):
    (tmp_path / "p.toml").write_text(
        'extends = "swf"\n[[expect]]\nmessage = "stf_gen"\nconsumer = "data"\nwithin = "2m"'
    )
    own, *inherited = load_profile(str(tmp_path / "p.toml")).expect
    assert (own.within.seconds, own.followed_by) == (120, None)
    assert inherited == [
        e for e in load_profile("swf").expect if (e.message, e.consumer) != ("stf_gen", "data")
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            'extends = "swf"\n[[expect]]\nmessage = "a"\nconsumer = "b"\nwithin = "soon"',
            r"expect\[0\].within: write a",
        ),
        ('[[expect]]\nmessage = "a"\nconsumr = "b"', r"expect\[0\].consumr: unknown key"),
        ('[[times]]\nfield = "t"\nzone = "Mars/Olympus"', r"times\[0\].zone"),
        ('[agents]\nkinds = ["("]', r"agents.kinds\[0\]: not a regular expression"),
        ('extends = "other"', "extends"),
        ('[agents]\nkinds = ["\\u0000"]', "NUL"),
        ("name = ", "not valid TOML"),
    ],
)
def test_an_error_in_a_profile_names_its_key(tmp_path, text, cause):
    (tmp_path / "p.toml").write_text(text)
    with pytest.raises(InputError, match=cause):
        load_profile(str(tmp_path / "p.toml"))


def test_the_variables_that_kubernetes_sets_for_a_service_are_no_settings(tmp_path, monkeypatch):
    (tmp_path / "e.toml").write_text("port = 9000")
    variables = {
        "EPISODED_CONFIG": str(tmp_path / "e.toml"),
        "EPISODED_PORT": "tcp://127.0.0.9:8642",
        "EPISODED_PORT_8642_TCP_PORT": "8642",
        "EPISODED_SERVICE_HOST": "127.0.0.9",
        "ACTIVEMQ_HOST": "127.0.0.9",
        "ACTIVEMQ_PORT": "tcp://127.0.0.9:61616",
    }
    monkeypatch.setattr(os, "environ", os.environ | variables)
    settings = load_settings()
    assert (settings.port, settings.stomp.host) == (9000, "127.0.0.9")
    os.environ["EPISODED_PORT"] = "eighty"
    with pytest.raises(InputError, match="port"):
        load_settings()
