import pytest

LABEL = 'x = "Ship"'
UI = "## UI template globs\n- templates/new/*.html\n"


@pytest.mark.parametrize(
    ("name", "owner", "surface"),
    [
        ("shop/api_urls.py", "routes", "route_definition"),
        ("shop/curls.py", "shop", "active_executable"),
        ("shop/views.py", "views", "active_executable"),
        ("shop/tasks/nightly.py", "tasks", "active_executable"),
        ("shop/services/tests/helper.py", "tests", "tests"),
        ("shop/test_views.py", "tests", "tests"),
        ("static/tabs.spec.js", "tests", "tests"),
        ("shop/services/NOTES.md", "docs", "docs"),
        ("shop/templates/mail.txt", "templates", "active_executable"),
        ("static/tabs.js", "javascript", "active_executable"),
    ],
)
def test_a_path_gives_the_layer_and_the_surface(project, name, owner, surface):
    found = project.everything({name: LABEL})["Ship"]
    assert (found.owners, found.surface_counts) == ([owner], {surface: 1})


def test_one_active_layer_is_context_whatever_else_repeats_it(project):
    scan = project.scan(dict.fromkeys(["views/a.py", "views/b.py", "urls.py", "tests/a.py", "a.md"], LABEL))
    assert scan.findings == []
    assert [(repeat.value, repeat.count) for repeat in scan.context] == [("Ship", 5)]


def test_min_owners_filters_only_when_given(project):
    assert len(project.scan({"views.py": LABEL, "a.html": LABEL}).findings) == 1
    assert project.scan(min_owners=3).findings == []
    assert len(project.scan({"a.md": LABEL}, min_owners=3).findings) == 1


def test_a_finding_points_at_its_first_active_hit_and_lists_every_file(project):
    files = {f"views/page{number:02}.py": f"\n{LABEL}" for number in range(30)}
    (found,) = project.scan(files | {"a.md": LABEL, "web/a.py": LABEL}).findings
    assert (found.file, found.lineno) == ("views/page00.py", 2)
    assert (len(found.files), len(found.active_files), found.deferred_files) == (32, 31, ["a.md"])


def test_scripts_are_active_only_when_a_current_template_loads_them(project):
    project.declare(UI)
    loaded = ["shop/static/js/base.js", "static/js/lib/part.js", "static/js/one.js", "static/js/two.js"]
    unloaded = ["static/js/cdn.js", "static/js/hidden.js", "static/js/old.js", "static/old/js/one.js"]
    found = project.everything(
        dict.fromkeys(loaded + unloaded, LABEL)
        | {
            "static/js/two.js": f"import './lib/part'; {LABEL}",
            "templates/base.html": '<script src="{{ STATIC_URL }}js/base.js"></script>',
            "templates/old.html": 'Ship <script src="/static/js/old.js"></script>',
            "templates/new/page.html": """{% extends "base.html" %}
                <script src="{% static "js/one.js" %}"></script><script src="/static/js/two.js?v=3"></script>
                <script src="https://cdn.example/js/cdn.js"></script>
                <!-- <script src="/static/js/hidden.js"></script> -->""",
        }
    )["Ship"]
    assert found.active_files == loaded
    assert found.deferred_files == [*unloaded, "templates/old.html"]


def test_declared_layers_tell_apart_what_the_folders_do_not(project):
    assert project.scan({"app/a/services/x.py": LABEL, "app/b/services/x.py": LABEL}).findings == []
    project.declare("## Owner layers\n- `billing | app/a/**`\n- `depot | app/b`\n")
    assert project.scan().findings[0].active_owners == ["billing", "depot"]


def test_the_registry_owns_the_values_and_is_no_duplicate(project):
    project.declare("## Registry\n- shop/steps.py\n")
    assert project.scan({"shop/steps.py": LABEL, "views.py": LABEL}).findings == []
    (found,) = project.scan({"a.html": LABEL}).findings
    assert found.canonical_owner == "workflow registry (shop/steps.py)"
    assert found.files == ["a.html", "views.py"]


def test_a_route_is_owned_by_the_route_helper(project):
    found = project.everything({"a.py": 'x = "/parcels/1/ship/"'})
    assert found["/parcels/{id}/ship/"].canonical_owner == "route helper/router"


def test_folders_of_one_name_in_two_roots_are_two_layers(project, tmp_path):
    project.write({"src/a.py": LABEL, "../depot/src/a.py": LABEL})
    (found,) = project.scan(roots=[project.root, tmp_path / "depot"]).findings
    assert found.files == ["depot/src/a.py", "shop/src/a.py"]
    assert found.active_owners == ["depot/src", "shop/src"]


def test_a_file_reached_twice_is_no_copy_of_itself(project):
    project.write({"src/a.py": LABEL})
    (project.root / "link.py").symlink_to("src/a.py")
    found = project.everything({}, roots=[project.root, project.root / "src"])
    assert found["Ship"].files == ["shop/src/a.py"]


def test_a_profile_file_is_not_a_duplicate_of_itself(project):
    profile = 'extends = "swf"\n[[expect]]\nmessage = "parcel_lost"\nconsumer = "*"\nwithin = "5s"\n'
    files = {
        "conf/post.toml": profile,
        "agents/a.py": 'x = "parcel_lost"',
        ".cache/a.py": 'x = "parcel_lost"',
    }
    files["episoded/schemas/profiles/swf.toml"] = profile
    found = project.everything(files, profile=str(project.root / "conf/post.toml"))
    assert found["parcel_lost"].files == ["agents/a.py"]
