use rustix::process::{Pid, Signal, kill_process};
use test_postgres::Server;

use super::*;

const ORDERS: &str = "[events.'it.orders']\nsource = 'it'\npayload.serial.type = 'integer'";

struct Database(Server);

impl Database {
    fn start() -> Option<Self> {
        let settings = "wal_level = logical\nfsync = off\nautovacuum = off";
        let server = test_postgres::is_installed()
            .then(|| Server::start(&std::env::temp_dir(), settings))?;
        let database = Self(server.unwrap());
        database.sql(&format!("CREATE TABLE orders (serial int PRIMARY KEY); CREATE ROLE app LOGIN SUPERUSER PASSWORD '{SECRET}'"));
        Some(database)
    }

    fn sql(&self, sql: &str) -> String {
        self.0.sql(&self.0.url(), sql).unwrap()
    }

    fn url(&self) -> String {
        format!(
            "postgres://app:{SECRET}@{}",
            self.0.url().split_once('@').unwrap().1
        )
    }

    fn keys(&self, more: &str) -> String {
        format!(
            "kind = 'postgres'\nurl = '{}'\ninterval = '20ms'\n{more}",
            self.url()
        )
    }

    /// Writes more than one segment of the log, none of it for Rouse.
    fn churn(&self) {
        self.sql("SELECT pg_logical_emit_message(false, 'noise', 'x'); SELECT pg_switch_wal()");
        self.sql("CHECKPOINT");
    }
}

impl Peer for Database {
    const BURST: usize = 2500;

    async fn add(&mut self, Range { start, end }: Range<usize>) {
        self.sql(&format!(
            "DO $$ BEGIN FOR n IN {start}..{end} - 1 LOOP
                 INSERT INTO orders VALUES (n); IF n % 1200 = 0 THEN COMMIT; END IF;
             END LOOP; END $$"
        ));
    }

    /// When one of its processes is killed, the server ends all the others and recovers.
    async fn crash(&mut self) {
        let sql = "SELECT pid FROM pg_stat_activity WHERE backend_type = 'checkpointer'";
        let id = self.sql(sql);
        let process = Pid::from_raw(id.parse().unwrap()).unwrap();
        kill_process(process, Signal::KILL).unwrap();
        let is_back = async || self.0.sql(&self.0.url(), sql).is_ok_and(|it| it != id);
        wait_until("the recovery", is_back).await;
    }
}

#[tokio::test]
async fn postgres_keeps_the_contract() {
    let Some(mut database) = Database::start() else {
        return;
    };
    let mut rouse = start(&database.keys(&format!("tables = 'orders'\n{ORDERS}"))).await;
    contract::check(&mut database, &mut rouse).await;
}

#[tokio::test]
async fn each_committed_change_has_its_row_with_exact_values() {
    let Some(database) = Database::start() else {
        return;
    };
    database.sql(
        r#"CREATE TABLE "Order" (id bigint PRIMARY KEY, total numeric, paid bool, at timestamptz, tags text[], extra jsonb, note text);
           ALTER TABLE "Order" ALTER note SET STORAGE EXTERNAL;
           CREATE TABLE visits (id int PRIMARY KEY) PARTITION BY RANGE (id);
           CREATE TABLE visits_1 PARTITION OF visits DEFAULT"#,
    );
    let keys = "tables = ['public.Order', 'visits']
        [events.'it.visits']
        source = 'it'
        payload.id = {}
        [events.'it.Order']
        source = 'it'
        payload = { id = {}, total = {}, paid = {}, at.type = 'time', tags = {}, extra = {}, meta = '$._meta' }";
    let rouse = start(&database.keys(keys)).await;
    for sql in [
        r#"BEGIN; INSERT INTO "Order" (id) VALUES (1); ROLLBACK"#,
        r#"INSERT INTO "Order" VALUES (9007199254740993, 19.900000000000000001, true, '2026-01-31 10:30:00+01',
               ARRAY['a', 'b "c", \d', NULL, 'NULL'], '{"gift": [1]}', repeat('x', 9000))"#,
        r#"UPDATE "Order" SET paid = false"#,
        r#"ALTER TABLE "Order" REPLICA IDENTITY FULL; UPDATE "Order" SET total = 'NaN'"#,
        r#"ALTER TABLE "Order" REPLICA IDENTITY DEFAULT; DELETE FROM "Order"; TRUNCATE "Order""#,
        "INSERT INTO orders VALUES (1); INSERT INTO visits VALUES (7)",
    ] {
        database.sql(sql);
    }
    let all = arrived(&rouse, 6).await;
    let operations = all[..5]
        .iter()
        .map(|it| it.data["meta"]["operation"].as_str().unwrap());
    assert_eq!(
        Vec::from_iter(operations),
        ["inserted", "updated", "updated", "deleted", "truncated"]
    );
    let [inserted, updated, with_old, deleted, _, visit] =
        &Vec::from_iter(all.iter().map(|it| &it.data))[..]
    else {
        panic!("{all:?}")
    };
    assert_eq!(
        format!("{} {}", inserted["id"], inserted["total"]),
        "9007199254740993 19.900000000000000001"
    );
    assert_eq!(inserted["at"], "2026-01-31T09:30:00Z");
    assert_eq!(inserted["tags"], json!(["a", "b \"c\", \\d", null, "NULL"]));
    assert_eq!(inserted["extra"], json!({ "gift": [1] }));
    assert_eq!(
        (&updated["paid"], &updated["meta"]["unchanged"]),
        (&json!(false), &json!(["note"]))
    );
    assert_eq!(
        (&with_old["total"], &with_old["meta"]["old"]["total"]),
        (&json!("NaN"), &inserted["total"])
    );
    assert_eq!(deleted["meta"]["old"], json!({ "id": inserted["id"] }));
    assert_eq!((&*all[5].name, &visit["id"]), ("visits", &json!(7)));
}

#[tokio::test]
async fn a_value_too_large_to_parse_stays_text() {
    let Some(database) = Database::start() else {
        return;
    };
    database.sql("ALTER TABLE orders ADD extra json");
    let keys = database.keys(&format!(
        "tables = 'orders'\n{ORDERS}\npayload.extra = {{}}"
    ));
    let rouse = start(&format!("{keys}\n[limits]\ningest_body = '1KiB'")).await;
    let large = format!("[1{}]", ",1".repeat(1000));
    database.sql(&format!(
        "INSERT INTO orders VALUES (1, '{large}'), (2, '[1]')"
    ));
    assert_eq!(
        field(&arrived(&rouse, 2).await, "extra"),
        json!([large, [1]])
    );
}

#[tokio::test]
async fn a_table_whose_updates_would_fail_is_refused_and_left_alone() {
    let Some(database) = Database::start() else {
        return;
    };
    database
        .sql("DROP TABLE orders; CREATE TABLE orders (serial int); INSERT INTO orders VALUES (1)");
    let mut rouse = Rouse::start(&config(
        &database.keys(&format!("tables = 'orders'\n{ORDERS}")),
    ))
    .await;
    health_when(&rouse, "it", says("REPLICA IDENTITY FULL")).await;
    assert_eq!(diagnosis(&rouse, "it").await.0, "fail");
    database.sql("UPDATE orders SET serial = 2");
    assert_eq!(
        database.sql("SELECT count(*) FROM pg_replication_slots"),
        "0"
    );

    rouse.configure(&config(&database.keys(&format!(
        "tables = 'orders'\noperations = 'insert'\n{ORDERS}"
    ))));
    rouse.restart().await;
    ready(&rouse, "it").await;
    database.sql("UPDATE orders SET serial = 3; INSERT INTO orders VALUES (4)");
    assert_eq!(field(&arrived(&rouse, 1).await, "serial"), json!([4]));
    let (verdict, detail) = diagnosis(&rouse, "it").await;
    assert!(
        verdict == "warn" && detail.contains("max_slot_wal_keep_size"),
        "{detail}"
    );

    for (table, made) in [
        // The next partition would have no identity.
        (
            "parted",
            "(id int) PARTITION BY RANGE (id); CREATE TABLE part PARTITION OF parted DEFAULT;
             ALTER TABLE parted REPLICA IDENTITY FULL; ALTER TABLE part REPLICA IDENTITY FULL",
        ),
        ("deferred", "(id int PRIMARY KEY DEFERRABLE)"),
        (
            "bare",
            "(id int PRIMARY KEY); ALTER TABLE bare REPLICA IDENTITY NOTHING",
        ),
    ] {
        database.sql(&format!("CREATE TABLE {table} {made}"));
        let site = Site::new(&config(&database.keys(&format!("tables = '{table}'"))));
        let (_, detail) = diagnosis(&site, "it").await;
        assert!(
            detail.contains(&format!("{table} has no usable")),
            "{detail}"
        );
    }
}

#[tokio::test]
async fn an_idle_slot_follows_the_log_and_one_that_falls_behind_is_a_gap() {
    let Some(mut database) = Database::start() else {
        return;
    };
    let mut rouse = start(&database.keys(&format!("tables = 'orders'\n{ORDERS}"))).await;
    let first = database.sql("SELECT pg_current_wal_lsn()");
    let has_moved = format!("SELECT restart_lsn - '{first}' > 16e6 FROM pg_replication_slots");
    wait_until("the slot to free the log", async || {
        database.churn();
        passes(&rouse, "it", "ok", 1).await;
        database.sql(&has_moved) == "t"
    })
    .await;

    rouse.kill().await;
    database.sql("ALTER SYSTEM SET max_slot_wal_keep_size = '1MB'");
    database.sql("SELECT pg_reload_conf()");
    database.add(0..1).await;
    wait_until("the slot to be lost", async || {
        database.churn();
        database.sql("SELECT wal_status FROM pg_replication_slots") == "lost"
    })
    .await;
    rouse.restart().await;
    expect_gap(&rouse, "Rouse made a new one").await;
    database.add(1..2).await;
    assert_eq!(field(&arrived(&rouse, 1).await, "serial"), json!([1]));

    // An edit that leaves a slot behind says how to drop it.
    let renamed = database.keys(&format!("tables = 'orders'\nslot = 'rouse_2'\n{ORDERS}"));
    for (edited, slot) in [
        (config(&renamed), "rouse_it"),
        (format!("{NOTIFY}{PUBLISHER}"), "rouse_2"),
    ] {
        passes(&rouse, "it", "ok", 1).await;
        rouse.configure(&edited);
        rouse.restart().await;
        let advice = format!("pg_drop_replication_slot('{slot}')");
        let is_told = async || {
            json!(notices(&rouse, "source_removed").await)
                .to_string()
                .contains(&advice)
        };
        wait_until(&advice, is_told).await;
    }
}

#[tokio::test]
async fn a_migration_breaks_neither_the_application_nor_the_other_tables() {
    let Some(database) = Database::start() else {
        return;
    };
    database.sql("CREATE TABLE notes (id int PRIMARY KEY); INSERT INTO notes VALUES (1)");
    let rouse = start(&database.keys(&format!("tables = ['orders', 'notes']\n{ORDERS}"))).await;

    database.sql("ALTER TABLE notes DROP CONSTRAINT notes_pkey");
    expect_gap(&rouse, "the table notes is no longer read").await;
    database.sql("UPDATE notes SET id = 2; INSERT INTO orders VALUES (1)");
    arrived(&rouse, 1).await;

    database
        .sql("ALTER TABLE orders RENAME TO former; CREATE TABLE orders (serial int PRIMARY KEY)");
    expect_gap(&rouse, "the table orders was made anew").await;
    database.sql("INSERT INTO former VALUES (2); INSERT INTO orders VALUES (3)");
    assert_eq!(field(&arrived(&rouse, 2).await, "serial"), json!([1, 3]));

    database.sql("ALTER TABLE notes ADD PRIMARY KEY (id)");
    health_when(&rouse, "it", |it| it.warning.is_none()).await;
    let published =
        "SELECT string_agg(tablename, ' ' ORDER BY tablename) FROM pg_publication_tables";
    assert_eq!(database.sql(published), "notes orders");

    database.sql("DROP PUBLICATION rouse_it; INSERT INTO orders VALUES (4)");
    expect_gap(&rouse, "Rouse made a new one").await;
    database.sql("INSERT INTO orders VALUES (5)");
    assert_eq!(field(&arrived(&rouse, 3).await, "serial"), json!([1, 3, 5]));
}

#[tokio::test]
async fn a_user_with_few_rights_is_told_each_statement_that_it_needs() {
    let Some(database) = Database::start() else {
        return;
    };
    database.sql("ALTER ROLE app NOSUPERUSER");
    let site = Site::new(&config(
        &database.keys(&format!("tables = 'orders'\n{ORDERS}")),
    ));
    let (_, detail) = diagnosis(&site, "it").await;
    database.sql(detail.split_once("; run ").expect(&detail).1);
    let (verdict, detail) = diagnosis(&site, "it").await;
    assert!(
        verdict == "fail" && detail.contains("may not publish orders"),
        "{detail}"
    );

    let rouse = site.up().await;
    let error = health_when(&rouse, "it", says("owner, run "))
        .await
        .last_error;
    database.sql(error.unwrap().split_once("owner, run ").unwrap().1);
    ready(&rouse, "it").await;
    database.sql("INSERT INTO orders VALUES (1)");
    arrived(&rouse, 1).await;
    assert_eq!(diagnosis(&rouse, "it").await.0, "warn");
}

#[tokio::test]
async fn the_example_wakes_an_agent_and_a_command_drops_its_slot() {
    let Some(database) = Database::start() else {
        return;
    };
    database.sql(
        "DROP TABLE orders; CREATE TABLE orders (id int PRIMARY KEY, total numeric, status text)",
    );
    let rouse = example("postgres.toml")
        .env("DATABASE_URL", &database.url())
        .up()
        .await;
    ready(&rouse, "db").await;
    database.sql("INSERT INTO orders VALUES (1, 5, 'new'); UPDATE orders SET status = 'disputed'");
    assert!(
        first_result(&rouse).await["output"]
            .as_str()
            .unwrap()
            .contains("disputed")
    );
    rouse.terminate().await.success();

    let left = "SELECT (SELECT count(*) FROM pg_replication_slots) + (SELECT count(*) FROM pg_publication)";
    assert_eq!(database.sql(left), "2");
    rouse.run(["source", "drop-slot", "db"]).await.success();
    assert_eq!(database.sql(left), "0");
    // A command that needs no secret works without it.
    let mut status = rouse.command(["trigger", "list"]);
    status.env_remove("DATABASE_URL");
    assert!(
        !Process::spawn(status)
            .finish()
            .await
            .stderr
            .contains("warning")
    );
}

#[tokio::test]
async fn the_examples_trigger_is_tested_on_a_sample() {
    let unused = Port::reserve();
    let url = format!("postgres://rouse@{}/shop", unused.address());
    let site = example("postgres.toml").env("DATABASE_URL", &url);
    let shown = site.run(["trigger", "test", "disputes"]).await.success();
    assert!(shown.contains("\"total\":"), "{shown}");
}
