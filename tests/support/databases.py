"""Fixtures that give an empty SQLite or PostgreSQL database. Import them into a test module."""

import pytest

from nbflow.connections.database import Database
from tests.support.postgres import postgres_programs, postgres_server
from tests.support.system import need


@pytest.fixture(scope="session")
def postgres_url():
    need(postgres_programs(), "PostgreSQL (apt-get install postgresql)")
    with postgres_server() as url:
        yield url


@pytest.fixture
def pg(postgres_url):
    with Database(postgres_url) as database:
        database.execute("DROP SCHEMA IF EXISTS public, sales CASCADE; CREATE SCHEMA public")
        yield database


@pytest.fixture
def sqlite():
    with Database("sqlite:///test.db") as database:
        yield database


@pytest.fixture(params=["sqlite", "pg"])
def db(request):
    return request.getfixturevalue(request.param)


def rows(database, sql):
    """A query's rows as tuples, with None for NULL."""
    table = database.query(sql).astype(object)
    return [tuple(row) for row in table.where(table.notna(), None).values.tolist()]
