import pytest

from episoded.analysis.episodes.rules.errors import failed_call


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("403 Client Error: Forbidden for url: http://db:8002/files/404/", ("db:8002", 403)),
        ("Server error '503 Service Unavailable' for url 'https://db.example/x'", ("db.example", 503)),
        ("502, message='Bad Gateway', url='https://me:secret@db.example/x'", ("db.example", 502)),
        ("GET http://[::1]:80/x gave HTTP Error 429", ("[::1]:80", 429)),
        ("HTTPConnectionPool(host='db', port=80): Max retries exceeded with url: /x", ("db:80", None)),
        ("Could not store 500 rows; see https://docs.example/errors/500", None),
        ("The request timed out with status 504", None),
    ],
)
def test_an_error_names_a_service_only_with_an_address_and_a_way_of_failing(text, expected):
    assert failed_call(text) == expected
