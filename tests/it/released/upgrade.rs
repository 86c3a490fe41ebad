//! An upgraded store has the same tables as a new one, whichever components it had.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{fixture, site, write_database};
use crate::harness::*;

/// One line for each column, index and constraint. The names that a database makes up are left out.
const SQLITE_TABLES: &str = r#"
    WITH tables AS (SELECT name, sql FROM sqlite_schema WHERE type = 'table')
    SELECT json_array(t.name, c.name, c.type, c."notnull", c.dflt_value, c.pk)
    FROM tables t, pragma_table_info(t.name) c
    UNION SELECT json_array(t.name, iif(i.origin = 'c', i.name, i.origin), i."unique",
        (SELECT group_concat(name) FROM pragma_index_info(i.name)),
        (SELECT substr(sql, instr(sql, 'WHERE')) FROM sqlite_schema WHERE name = i.name AND i.partial))
    FROM tables t, pragma_index_list(t.name) i
    UNION SELECT json_array(t.name, k."from", k."table", k."to", k.on_delete)
    FROM tables t, pragma_foreign_key_list(t.name) k
    UNION SELECT name || ' has a check' FROM tables WHERE instr(sql, 'CHECK')"#;

const POSTGRES_TABLES: &str = "
    SELECT concat_ws(' ', table_name, column_name, data_type, collation_name, is_nullable, column_default)
    FROM information_schema.columns WHERE table_schema = current_schema()
    UNION ALL SELECT concat_ws(' ', conrelid::regclass, pg_get_constraintdef(oid))
    FROM pg_constraint WHERE connamespace = current_schema()::regnamespace
    UNION ALL SELECT replace(indexdef, current_schema() || '.', '')
    FROM pg_indexes WHERE schemaname = current_schema() AND indexname NOT IN
        (SELECT conname FROM pg_constraint WHERE connamespace = current_schema()::regnamespace)";

/// The components that format 20 made only when they were first used, with their tables.
const LAZY: &[(&str, &str)] = &[
    ("appwrite", "appwrite_webhooks"),
    ("connections", "connections connection_grants"),
    ("consent", "agent_tokens consent_requests"),
    ("console", "console_location console_links console_sessions"),
    ("gateway", "tokens token_state removals"),
    ("health", "readiness"),
    (
        "host",
        "host_clock host_agreements host_triggers host_subscriptions host_grants host_keys \
         host_runs host_attempts host_events host_alerts host_notices host_deliveries host_tool_calls",
    ),
    ("intake_faults", "intake_faults"),
    (
        "log",
        "events event_log log_floor shards payload_schemas subscriptions given_up failed_attempts",
    ),
    ("oauth", "oauth_grants oauth_attempts"),
    ("polling", "polled_feeds polled_memory polled_outbox"),
];

/// `None` stands for SQLite.
type Database = Option<&'static test_postgres::Server>;

fn databases() -> impl Iterator<Item = Database> {
    [None].into_iter().chain(test_postgres::shared().map(Some))
}

/// A store of format 20 that `edit` has changed, and that a command has then opened.
async fn upgraded(database: Database, edit: &str) -> Site {
    let url = database.map(|server| server.new_store());
    let site = site(url.clone());
    match database.zip(url) {
        Some((server, url)) => drop(server.sql(&url, &(fixture("postgres.sql") + edit)).unwrap()),
        None => write_database(&site, "data/rouse.db", &(fixture("sqlite.sql") + edit)),
    }
    site.run(["token", "list"]).await.success();
    site
}

async fn rows(site: &Site, sql: &'static str) -> Vec<String> {
    let store = site.store().await;
    store
        .read(|tx| tx.query(sql, &[], |row| row.get(0)))
        .await
        .unwrap()
}

async fn assert_like_new(database: Database, edits: &[String]) {
    let sql = database.map_or(SQLITE_TABLES, |_| POSTGRES_TABLES);
    let new = site(database.map(|server| server.new_store()));
    new.run(["token", "list"]).await.success();
    let new = BTreeSet::from_iter(rows(&new, sql).await);
    assert!(new.iter().any(|line| line.contains("applied_revision")));
    for edit in edits {
        let old = BTreeSet::from_iter(rows(&upgraded(database, edit).await, sql).await);
        let differences = Vec::from_iter(new.symmetric_difference(&old));
        assert!(
            differences.is_empty(),
            "a `schema.sql` has changed, so add an upgrade in rouse-app's `store/schema.rs`: \
             {differences:#?}\n{edit}"
        );
    }
}

#[tokio::test]
async fn an_upgraded_store_has_the_tables_of_a_new_one() {
    for database in databases() {
        assert_like_new(database, &[String::new()]).await;
    }
}

#[tokio::test]
async fn the_totals_of_an_upgraded_store_have_its_runs_and_their_costs() {
    for database in databases() {
        let site = upgraded(database, "UPDATE host_attempts SET cost = 7;").await;
        let sql = "SELECT SUM(succeeded) || ' ' || SUM(cost) FROM host_run_totals";
        assert_eq!(rows(&site, sql).await, ["2 14"]);
    }
}

#[tokio::test]
async fn a_store_that_lacks_one_component_or_all_of_them_is_upgraded() {
    for database in databases() {
        let cascade = database.map_or("", |_| "CASCADE");
        let mut edits = Vec::new();
        for (component, tables) in LAZY {
            let mut edit = format!("DELETE FROM migrations WHERE component = '{component}';");
            for table in tables.split(' ') {
                edit += &format!("DROP TABLE IF EXISTS {table} {cascade};");
            }
            edits.push(edit);
        }
        edits.push(edits.concat());
        assert_like_new(database, &edits).await;
    }
}

#[tokio::test]
async fn a_trigger_stays_with_the_token_that_asked_for_it() {
    let mut edit = "DELETE FROM consent_requests; INSERT INTO agent_tokens
        VALUES ('a_b', 'first', 0), ('axb', 'second', 0), ('new', 'third', 9);"
        .to_owned();
    let requests = [
        ("changed", "axb", "denied"),
        ("changed", "a_b", "approved"),
        ("changed", "axb", "pending"),
        ("waits", "axb", "pending"),
        ("of-a-namesake", "new", "approved"),
        ("on-stdio", "rouse mcp", "approved"),
    ];
    for (n, (trigger, asker, state)) in requests.into_iter().enumerate() {
        let proposal = format!(r#"{{"trigger":"{trigger}","askedBy":"{asker}","terms":{{}}}}"#);
        edit += &format!(
            "INSERT INTO consent_requests VALUES ('{n}', {n}, '{trigger}', '{proposal}', 5, 9, '{state}', NULL);"
        );
    }
    let sql = "SELECT trigger_name || ' ' || token_hash FROM agent_trigger_owners ORDER BY 1";
    for database in databases() {
        let owners = rows(&upgraded(database, &edit).await, sql).await;
        assert_eq!(owners, ["changed first", "waits second"]);
    }
}

#[tokio::test]
async fn a_value_that_was_taken_out_of_a_url_becomes_verbatim() {
    let edit = r#"INSERT INTO connections (name, state, origin, revision, entry, plain_values)
        VALUES ('a', 'disabled', 'import', 1, '{"name":"a","description":"",
            "url":"http://127.0.0.1:1/mcp?team=${TEAM}",
            "variables":[{"name":"TEAM","prompt":"TEAM","required":true,"secret":false}]}',
            '{"TEAM":"R%26D"}');"#;
    for database in databases() {
        let site = upgraded(database, edit).await;
        let stored = rows(&site, "SELECT entry FROM connections WHERE name = 'a'").await;
        let entry: Value = stored[0].parse().unwrap();
        assert_eq!(entry["variables"][0]["verbatim"], true);
    }
}
