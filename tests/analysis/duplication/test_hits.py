import pytest


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("a.py", '"""Ship "ship"."""\n# Ship "ship"\nclass Ship:\n    "Ship"\n    ship = Ship.ship()'),
        ("a.py", 'x = f"{Ship}", "Shipping", "reShip", "we ship it", "ship.html"'),
        ("a.js", '// Ship "ship"\n/* Ship\n"ship" */ Ship.ship(`${Ship}`); x = /"Ship"/; y = {ship: 1}'),
        ("a.html", '<!-- Ship -->{# "ship" #}{% comment %}Ship{% endcomment %}{{ Ship }}<Ship ship>'),
        ("a.html", "<script>// Ship\nShip()</script><style>/* Ship */</style><p>ship</p>"),
        ("a.sql", "-- 'ship'\nSELECT Ship /* 'ship' */"),
        ("a.yaml", "# Ship\nship: 1 # 'ship'"),
        ("a.sh", "ship # 'ship'"),
        ("a.go", '// "ship"\nfunc Ship() {}'),
    ],
)
def test_comments_docstrings_and_identifiers_are_not_hits(project, name, source):
    assert project.everything({name: source}) == {}


@pytest.mark.parametrize(
    ("name", "source", "value"),
    [
        ("a.py", 'url = "http://x/#top"\nx = "# Ship"', "Ship"),
        ("a.py", 'x = """first\nShip"""', "Ship"),
        ("a.py", 'x = ("first "\n"Ship")', "Ship"),
        ("a.py", '\nx = "first\\n\\nShip"', "Ship"),
        ("a.py", "\nx = f'{tabs[\"ship\"]}'", "ship"),
        ("a.py", "\nsql = \"SELECT 1 WHERE tab = 'ship'\"", "ship"),
        ("a.js", 'x = /[/"]/;\ny = "http://x"; z = "ship"', "ship"),
        ("a.js", "x = a / b\ny = `${ready ? 'Ship' : ''}` / 2", "Ship"),
        ("a.js", "\nfind('[data-tab=\"ship\"]')", "ship"),
        ("a.jsx", "x = <p>Don't\n<b>Ship</b></p>", "Ship"),
        ("a.html", "<p>Don't</p>\n<b>Pack\n  Parcel</b>", "Pack Parcel"),
        ("a.html", "\n<b>Weigh &amp; Pay</b>", "Weigh & Pay"),
        ("a.html", '<!--\n-->{% if tab == "ship" %}', "ship"),
        ("a.html", "<a\nonclick=\"open('ship')\">", "ship"),
        ("a.html", '<script>\nopen("ship")</script>', "ship"),
        ("a.yaml", "tabs:\n  - ship # last", "ship"),
        ("a.sql", "SELECT 'it''s',\n'ship'", "ship"),
    ],
)
def test_a_value_is_found_once_on_its_own_line(project, name, source, value):
    found = project.everything({name: source})
    assert [(hit.value, hit.lineno, hit.count) for hit in found.values()] == [(value, 2, 1)]


def test_the_longest_label_wins(project):
    assert list(project.everything({"a.py": 'x = "Ship Abroad"'})) == ["Ship Abroad"]


def test_a_value_that_is_both_id_and_label_is_one_finding(project):
    project.declare("## Steps\n- `QA | QA | qa | /parcels/{id}/QA/`\n")
    scan = project.scan({"views.py": 'x = "QA"', "a.html": '<a data-tab="QA">QA</a>'})
    assert [(found.kind, found.value, found.count) for found in scan.findings] == [("label", "QA", 3)]


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("a.html", '<a href="/parcels/{{ parcel.id|safe }}/pack/?x=1">'),
        ("a.js", "go(`${base}/parcels/${parcel.id}/pack/`)"),
        ("a.js", 'go("/parcels/" + parcel.id + "/pack/")'),
        ("a.js", 'route("/parcels/:id/pack")'),
        ("a.py", "x = f\"/parcels/{row['id']}/pack/\""),
        ("a.py", 'x = "/parcels/" + str(key) + "/pack/"'),
        ("a.py", 'x = "/parcels/%s/pack/" % key'),
        ("a.py", 'x = "https://shop.example/parcels/7/pack/"'),
        ("urls.py", 'path("parcels/<int:parcel_id>/pack/")'),
        ("urls.py", r're_path(r"^parcels/(?P<pk>\d+)/pack/$")'),
        ("a.md", "Open /parcels/{id}/pack/."),
    ],
)
def test_routes_compare_equal_however_the_id_is_written(project, name, source):
    assert list(project.everything({name: source})) == ["/parcels/{id}/pack/"]


def test_only_paths_of_the_declared_shape_are_routes(project):
    paths = ["/api/v2/parcels/7/weight", "/parcels/list/", "/users/7/pack/", "/old/parcels/7/pack/"]
    assert list(project.everything({"a.py": f"x = {paths}"})) == ["/api/v2/parcels/{id}/weight/"]


def test_a_message_type_that_is_an_ordinary_word_counts_only_as_a_whole_string(project):
    source = 'a.slice(1); say("a slice of time"); // "slice"\nif (type === "slice") {}'
    found = project.everything({"a.js": source, "b.py": "x = slice(1)"}, profile="swf")
    assert found["slice"].active_lines == {"a.js": [2]}
    assert found["slice"].pattern == "duplicated_workflow_knowledge"
