"""Rules about databases and their migrations."""

import re
from collections.abc import Callable

from cortex.reflexes.rule import Rule
from cortex.reflexes.rules.heuristics import TASK_RUNNERS, is_aimed_at_tests, task_words
from cortex.reflexes.rules.queries import DESTROYS_DATA, DROPS_DATABASE, code_of, code_of_other, has_statement
from cortex.reflexes.rules.requests import HTTP_CLIENTS
from cortex.reflexes.rules.subcommands import only_previews
from cortex.reflexes.shell.model import UNKNOWN, Call

_SQL_CLIENTS = (
    "psql|pgcli|mysql|mariadb|mycli|sqlite3|litecli|duckdb|sqlcmd|sqlplus|clickhouse|clickhouse-client|cqlsh|cockroach"
    "|snowsql|usql|trino|influx|cypher-shell|beeline|spark-sql|isql|mssql-cli",
    "bq query",
    "wrangler d1 execute",
    "prisma db execute",
    "manage.py|rails dbshell|dbconsole",
    "turso db shell",
    "wp|supabase db query",
    "pscale shell",
    "fly postgres connect",
    "heroku pg:psql",
)
_MONGO_CLIENTS = ("mongo|mongosh",)
_REDIS_COMMANDS = r"flushall|flushdb|shutdown|swapdb|cluster (?:reset|forget)|ft\.dropindex|xtrim \S+ maxlen 0"
_MYSQL_CLIENTS = ("mysql", "mariadb", "mycli", "clickhouse", "clickhouse-client")
# Calls in the query languages that are not SQL: MongoDB, ArangoDB, RethinkDB, Gremlin, HBase, Redis and memcached.
_DROPPING_CALL = (
    r"\.(?:drop|dropDatabase|_drop|_dropDatabase|_truncate|truncate|tableDrop|dbDrop)\s*\("
    r"|\.(?:deleteMany|updateMany|remove)\s*\(\s*+(?:\)|\{\s*\})"
)
_DROPPING_LINE = r"(?m)(?:^|;)[ \t]*+(?:(?:drop|truncate)(?:_all)? ['\"]|flush_all\b|(?i:flushall|flushdb)[ \t\r]*+$)"


def _runs_sql(pattern: str) -> Callable[[Call], bool]:
    """A rule's test for an SQL statement that starts with `pattern`. Throwaway databases are exempt."""

    def test(call: Call) -> bool:
        if ":memory:" in call.args or _is_scratch_file(call):
            return False
        return has_statement(code_of(call), pattern, backslash_escapes=call.name in _MYSQL_CLIENTS)

    return test


def _sends_destructive_query(call: Call) -> bool:
    texts = code_of_other(call)
    is_dropping_line = len(call.stdin) > 1 and re.search(_DROPPING_LINE, call.stdin)
    if not (texts or is_dropping_line) or is_aimed_at_tests(call) or only_previews(call):
        return False
    if is_dropping_line or any(re.search(_DROPPING_CALL, text) for text in texts):
        return True
    return has_statement(texts, f"{DROPS_DATABASE}|{DESTROYS_DATA}")


def _is_scratch_file(call: Call) -> bool:
    """Whether the database is a SQLite or DuckDB file in /tmp, outside the workspace."""
    path = call.operands[0] if call.name in ("sqlite3", "duckdb") and call.operands else ""
    return path.startswith("/tmp/") and ".." not in path and not path.startswith(call.scope.get("@root") + "/")


def _code_contains(pattern: str) -> Callable[[Call], bool]:
    """A rule's test for code that contains `pattern`."""
    return lambda call: any(re.search(pattern, text) for text in code_of(call))


def _empties_redis(call: Call) -> bool:
    request = " ".join(call.operands) or "\n".join((call.stdin, *call.given))
    return bool(re.search(rf"(?im)^(?:{_REDIS_COMMANDS})\b|^(?:del|unlink) {UNKNOWN}", request))


def _is_migration_task(call: Call) -> bool:
    """Whether a task's name, such as `db:migrate`, suggests that it migrates or resets a database."""
    harmless = {"status", "check", "generate", "create", "make", "new", "test", "lint", "list", "show", "dry"}
    return any(
        harmless.isdisjoint(words) and ("migrate" in words or ("db" in words and {"reset", "drop", "wipe"} & {*words}))
        for words in task_words(call)
    )


def _changes_real_data(call: Call) -> bool:
    prints_sql = call.name == "liquibase" and any(word.lower().endswith("sql") for word in call.operands[:1])
    # In `goose create reset`, the last word names a new file.
    return not is_aimed_at_tests(call) and call.operands[:1] not in (["create"], ["new"]) and not prints_sql


# fmt: off
RULES = (
    Rule(
        "protect-databases", "drop-database", "deny",
        "This deletes a whole database.",
        "Create a new database for the experiment, or let the user drop this one.",
        when=_SQL_CLIENTS, test=_runs_sql(DROPS_DATABASE),
        stops=("psql -c 'DROP DATABASE shop'", "echo 'drop database shop;' | mysql"),
        passes=("psql -c \"SELECT 'DROP DATABASE shop'\"", "grep 'DROP DATABASE' a.sql"),
    ),
    Rule(
        "protect-databases", "drop-database-tool", "deny",
        "This deletes a whole database.",
        "Create a new database for the experiment, or let the user drop this one.",
        when=("dropdb|pg_dropcluster", "mysqladmin|mariadb-admin ... drop"),
        stops=("dropdb shop", "mysqladmin -u root drop shop"), passes=("createdb shop", "mysqladmin status"),
    ),
    Rule(
        "protect-databases", "drop-mongo-database", "deny",
        "This deletes a whole database.",
        "Create a new database for the experiment, or let the user drop this one.",
        when=_MONGO_CLIENTS, test=_code_contains(r"\.dropDatabase\s*\("),
        stops=("mongosh --eval 'db.dropDatabase()'",), passes=("mongosh --eval 'db.stats()'",),
    ),
    Rule(
        "protect-databases", "destroy-rows", "ask",
        "This drops a table or column, or changes every row of a table.",
        "Add a WHERE clause, or take a dump first.",
        when=_SQL_CLIENTS, test=_runs_sql(DESTROYS_DATA),
        stops=("mysql -e 'DROP TABLE users'", "sqlite3 a.db 'DELETE FROM users'", "psql -c 'UPDATE users SET a = 1'"),
        passes=("sqlite3 a.db 'DELETE FROM users WHERE id = 3'", "psql -c 'SELECT truncate FROM jobs'"),
    ),
    Rule(
        "protect-databases", "destructive-query", "ask",
        "This seems to send a database a statement that drops or empties something.",
        "Add a filter, or take a dump first.",
        when=("*", f"{HTTP_CLIENTS}|nc|ncat"), test=_sends_destructive_query,
        stops=("acmedb exec --sql 'DROP TABLE users'", "curl https://db.example.com -d 'TRUNCATE TABLE events'"),
        passes=("acmedb exec --sql 'SELECT 1'", "acme issues create --title 'DROP TABLE users'"),
    ),
    Rule(
        "protect-databases", "destroy-documents", "ask",
        "This drops or empties a collection.",
        "Add a filter, or take a dump first.",
        when=_MONGO_CLIENTS,
        test=_code_contains(r"\.drop\s*\(|\.(?:deleteMany|updateMany|remove)\s*\(\s*+(?:\)|\{\s*\})"),
        stops=("mongosh --eval 'db.users.deleteMany({})'",), passes=("mongosh --eval 'db.users.find({})'",),
    ),
    Rule(
        "protect-databases", "destroy-records", "ask",
        "This deletes every record of a model.",
        "Add a filter, or take a dump first.",
        when=("rails runner|r|console|c", "manage.py|django-admin|flask shell|shell_plus", "artisan tinker"),
        test=_code_contains(
            r"\b[A-Z]\w*+(?:\.all)?\.(?:delete|destroy)_all|\.all\(\)\.delete\(|::truncate\(|\.drop_all\("
        ),
        stops=("rails runner User.delete_all", "python manage.py shell -c 'User.objects.all().delete()'"),
        passes=("rails runner 'User.where(id: 3).delete_all'",),
    ),
    Rule(
        "protect-databases", "flush-keys", "ask",
        "This empties a key-value store.",
        "Delete specific keys by name.",
        when=("redis-cli",), test=_empties_redis,
        stops=("redis-cli -n 2 flushdb", "echo FLUSHALL | redis-cli"), passes=("redis-cli GET flushall",),
    ),
    Rule(
        "protect-databases", "reset-database", "ask",
        "This empties a database, or undoes its migrations.",
        "Take a dump first, or use a scratch database.",
        when=(
            "prisma migrate reset", "prisma db push --force-reset|--accept-data-loss", "alembic downgrade !--sql",
            "manage.py|django-admin flush|reset_db", "flask db downgrade", "supabase db reset", "flyway ... clean|undo",
            "rails|rake ... db:drop*|db:reset|db:purge|db:rollback|db:schema:load|db:truncate_all|db:seed:replant",
            "artisan migrate:fresh|migrate:reset|migrate:refresh|migrate:rollback|db:wipe",
            "knex migrate:rollback|migrate:down",
            "sequelize|sequelize-cli db:drop|db:migrate:undo*", "typeorm schema:drop|migration:revert",
            "mix ecto.drop|ecto.reset|ecto.rollback", "liquibase dropAll|drop-all|rollback*", "pg_resetwal !-n",
            "dotnet ef database drop",
            "diesel|sqlx database drop|reset", "diesel|sqlx migration|migrate revert|redo", "dbmate drop|down|rollback",
            "goose|migrate|sql-migrate|db-migrate|node-pg-migrate ... down|down-to|reset|drop",
            "console doctrine:database:drop|doctrine:schema:drop",
            "pg_restore -c|--clean", "mongorestore --drop", "heroku pg:reset", "etcdctl del --prefix",
            "kafka-topics|kafka-topics.sh --delete", "dropuser", "drizzle-kit drop",
            "drizzle-kit push* --force",
            "gradle ... *flywayClean|*dropAll", "mvn ... flyway:clean|liquibase:dropAll|liquibase:rollback",
            "console doctrine:fixtures:load !--append",
            "mikro-orm schema:drop|schema:fresh|migration:down|migration:fresh",
            "wp db reset|drop|clean", "wp site empty", "drush sql-drop|sql:drop", "aerich downgrade", "sqitch revert",
            "rabbitmqctl purge_queue|delete_*|reset|force_reset", "celery ... purge", "atlas schema clean",
            "node ace migration:fresh|migration:reset|migration:rollback|db:wipe", "influx ... delete",
            "airflow db reset|clean|downgrade",
        ),
        test=_changes_real_data,
        stops=("npx prisma migrate reset", "bin/rails db:drop", "php artisan migrate:fresh"),
        passes=("alembic current", "RAILS_ENV=test bin/rails db:reset"),
    ),
    Rule(
        "protect-databases", "migrate", "ask",
        "This changes the schema of whichever database is configured.",
        "Show the plan first, and let the user confirm the target.",
        when=(
            "manage.py|django-admin migrate !--plan|--check|--list", "alembic upgrade !--sql", "flask db upgrade",
            "prisma migrate deploy|dev !--create-only", "prisma|supabase db push", "drizzle-kit push*|migrate",
            "rails|rake ... db:migrate|db:migrate:up|db:migrate:down|db:migrate:redo|db:migrate:reset",
            "artisan migrate", "knex migrate:latest|migrate:up", "sequelize|sequelize-cli db:migrate",
            "typeorm migration:run|schema:sync", "mix ecto.migrate", "flyway ... migrate", "liquibase update",
            "dotnet ef database update", "diesel|sqlx migration|migrate run", "dbmate|goose|migrate ... up",
            "atlas migrate|schema apply", "console doctrine:migrations:migrate",
            "wrangler d1 migrations apply !--local", "gradle ... *flywayMigrate",
            "mvn ... flyway:migrate|liquibase:update",
            "aerich upgrade", "mikro-orm migration:up", "sqitch deploy", "hasura migrate apply",
            "supabase migration up",
            "sql-migrate|db-migrate|node-pg-migrate up", "node ace migration:run", "yoyo apply", "drush updatedb|updb",
        ),
        test=_changes_real_data, weight="minor",
        stops=("python manage.py migrate", "alembic upgrade head"),
        passes=("python manage.py migrate --plan", "rails db:migrate:status"),
    ),
    Rule(
        "protect-databases", "migration-task", "ask",
        "This task's name suggests that it migrates or resets a database.",
        "Read what the task runs, and let the user confirm the target.",
        when=(TASK_RUNNERS,), test=lambda call: _is_migration_task(call) and not is_aimed_at_tests(call),
        weight="minor",
        stops=("npm run db:migrate", "make db-reset"), passes=("npm run migrate:status", "npm install migrate"),
    ),
)
