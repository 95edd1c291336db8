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
    paths = ["/api/v2/parcels/7/weight", "/parcels/list/", "/users/7/pack/", "/tmp/parcels/7/pack/"]
    assert list(project.everything({"a.py": f"x = {paths}"})) == ["/api/v2/parcels/{id}/weight/"]


def test_a_message_type_that_is_an_ordinary_word_counts_only_as_a_whole_string(project):
    source = 'a.slice(1); say("a slice of time"); // "slice"\nif (type === "slice") {}'
    found = project.everything({"a.js": source, "b.py": "x = slice(1)"}, profile="swf")
    assert found["slice"].active_lines == {"a.js": [2]}
    assert found["slice"].pattern == "duplicated_workflow_knowledge"


@pytest.mark.parametrize(
    ("path", "is_route"),
    [
        ("/eu/parcels/7/pack/", True),
        ("https://post.example/apps/eu/parcels/7/pack/", True),
        ("{base}/eu/parcels/{key}/pack/", True),
        ("templates/parcels/7/pack/", False),
        ("/admin/parcels/7/pack/", False),
    ],
)
def test_a_route_is_found_behind_a_mount_prefix(project, path, is_route):
    assert list(project.everything({"a.py": f"x = {path!r}"})) == ["/parcels/{id}/pack/"] * is_route


@pytest.mark.parametrize(
    ("link", "values"),
    [
        ("?tab=pack", ["pack"]),
        ("/x?a=1&amp;active_tab=pack#top", ["pack"]),
        ("?tab=packed", []),
        ("?q=pack", []),
    ],
)
def test_a_tab_id_is_found_in_a_query_string(project, link, values):
    assert list(project.everything({"a.html": f'<a href="{link}">'})) == values


@pytest.mark.parametrize(
    ("label", "shown"), [("Pack Parcel", "Pack parcel"), ("Pack Parcel", "PACK PARCEL"), ("Ship", "SHIP")]
)
def test_a_label_in_another_letter_case_is_found_and_pointed_out(project, label, shown):
    (found,) = project.scan({"views.py": f"x = {label!r}", "a.html": f"\n<a>{shown} (3)</a>"}).findings
    assert found.value == label
    assert found.recommendation.endswith(f'It has already drifted to "{shown}" at a.html:2.')


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("a.py", 'rows.annotate(n=Count("pack")).order_by("pack").prefetch_related("pack")'),
        (
            "a.py",
            'class Box:\n    __tablename__ = "pack"\n    to = relationship("Ship", back_populates="pack")',
        ),
        ("a.py", 'x = {"pack": Pack.objects.all()}, context["pack"], getattr(box, "pack")'),
        ("a.py", "x = 'SELECT 1 FROM \"pack\"', \"there is no 'pack' here\""),
        ("a.py", '__all__ = ["Ship"]\nto: Mapped[list["Ship"]]\ndef f(a: "Ship" | None) -> "Ship": ...'),
        ("shop/migrations/0002_stage.py", 'CHOICES = [("pack", "Pack Parcel")]'),
        ("a.html", "<p>Ship the goods by Friday.</p><p>We pack parcel after parcel.</p>"),
        ("a.py", 'x = "Ship failed for %s", "SHIP"'),
    ],
)
def test_names_of_data_migrations_and_prose_are_not_hits(project, name, source):
    assert project.everything({name: source}) == {}


@pytest.mark.parametrize("annotation", ['Literal["Ship"]', 'Annotated[str, "Ship"]'])
def test_a_value_in_an_annotation_is_a_hit(project, annotation):
    assert project.everything({"a.py": f"step: {annotation}"})


@pytest.mark.parametrize(
    "source", ['x = "Back to Ship"', 'x = "Open the Ship tab"', 'rows.filter(stage="ship")']
)
def test_a_step_that_is_named_as_such_is_still_a_hit(project, source):
    assert [value.lower() for value in project.everything({"a.py": source})] == ["ship"]
