"""`episoded sql` on the embedded database, whose owner is a superuser."""

import pytest

from episoded.store.database import open_pool
from episoded.store.embedded.launcher import embedded_postgres
from tests.support.daemon import episoded
from tests.support.recordings import recording

VIEWS = """
select schemaname || '.' || viewname from pg_views where schemaname !~ '^(pg_|information_schema|episoded_state)'
"""


@pytest.fixture(scope="module")
def embedded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    with embedded_postgres(folder) as url:
        episoded("import", recording("a"), env={"EPISODED_DATA_DIR": str(folder)})
        yield url, {"EPISODED_DATA_DIR": str(folder)}


def test_sql_on_the_embedded_database_runs_no_program_and_reads_no_file(embedded):
    url, variables = embedded
    program = "copy (select 1) to program 'true'"
    for done in (
        episoded("sql", program, env=variables, check=False),
        episoded("sql", "select pg_read_file('PG_VERSION')", env=variables, check=False),
        episoded("sql", program, url=url, check=False),
    ):
        assert done.returncode == 2
        assert "permission denied" in done.stderr or "must be superuser" in done.stderr
    script = f"set role episoded; {program}; select pg_read_file('PG_VERSION'); table episoded_log.events;"
    assert episoded("sql", env=variables, input=script, check=False).stderr.count("ERROR") == 4


async def test_sql_and_psql_read_every_view_and_users_own_even_after_a_rebuild(embedded):
    url, variables = embedded
    episoded("sql", "select 1", env=variables)
    async with open_pool(url) as pool:
        await pool.execute("""create schema "My own"; create view "My own".v as table episoded.episodes;
                              create view public.mine as select count(*) from episoded_log.events""")
        episoded("rebuild", env=variables)
        views = [row[0].replace("My own", '"My own"') for row in await pool.fetch(VIEWS)]
    query = " union all ".join(f"select count(v::text) from {view} v" for view in views)
    assert len(episoded("sql", query, "--format", "csv", env=variables).stdout.split()) == len(views) + 1
    done = episoded("sql", env=variables, input=query)
    assert (done.stderr, f"({len(views)} rows)" in done.stdout) == ("", True)
