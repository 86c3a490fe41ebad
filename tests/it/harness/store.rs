//! Direct access to a site's store, without going through Rouse.

use std::{env, sync::OnceLock};

use rouse_store::Store;
use test_postgres::Pooler;

use super::{Port, Site, system_program};

static POOLER: OnceLock<(Pooler, Port)> = OnceLock::new();

/// The URL of a new PostgreSQL store, if `ROUSE_TEST_STORE` is `postgres` or `pgbouncer`.
pub(super) fn chosen_url() -> Option<String> {
    let server = || test_postgres::shared().expect("no PostgreSQL");
    let start_pooler = || {
        let program = system_program("pgbouncer").expect("no PgBouncer");
        let port = Port::reserve();
        let pooler = Pooler::start(&program, server(), port.address().port(), "");
        (pooler.unwrap(), port)
    };
    match env::var("ROUSE_TEST_STORE").as_deref() {
        Err(_) | Ok("" | "sqlite") => None,
        Ok("postgres") => Some(server().new_store()),
        Ok("pgbouncer") => Some(
            POOLER
                .get_or_init(start_pooler)
                .0
                .route(&server().new_store()),
        ),
        Ok(other) => panic!("ROUSE_TEST_STORE is sqlite, postgres or pgbouncer, not {other}"),
    }
}

/// Runs `sql` with `psql`, whose `options` a pooler would refuse.
fn psql(url: &str, sql: &str) -> String {
    let direct = POOLER.get().map_or(url.to_owned(), |it| it.0.unroute(url));
    test_postgres::shared().unwrap().sql(&direct, sql).unwrap()
}

impl Site {
    pub(crate) async fn store(&self) -> Store {
        let file = self.path("data/rouse.db");
        std::fs::create_dir_all(self.path("data")).unwrap();
        match &self.store_url {
            Some(url) => Store::connect(&url.parse().unwrap(), &self.path(""), &file).await,
            None => Store::open(file),
        }
        .unwrap()
    }

    /// Everything in the store. On SQLite this includes deleted data that is still in the files.
    pub(crate) fn stored_text(&self) -> String {
        let all = "SELECT schema_to_xml(current_schema(), true, false, '')";
        match &self.store_url {
            Some(url) => psql(url, all),
            None => self.read("data/rouse.db") + &self.read("data/rouse.db-wal"),
        }
    }

    pub(crate) fn lose_store(&self) {
        std::fs::remove_dir_all(self.path("data")).unwrap();
        if let Some(url) = &self.store_url {
            let schema = url.rsplit("%3D").next().unwrap();
            let empty = format!("DROP SCHEMA {schema} CASCADE; CREATE SCHEMA {schema}");
            psql(url, &empty);
        }
    }

    /// Has the database run `statement` before each row's `change`, such as `INSERT ON events`.
    pub(crate) async fn before_each(&self, change: &str, statement: &str) {
        let sql = match self.store_url {
            Some(_) => format!(
                "CREATE FUNCTION planted() RETURNS trigger LANGUAGE plpgsql
                     AS $$ BEGIN {statement}; RETURN NEW; END $$;
                 CREATE TRIGGER planted BEFORE {change} FOR EACH ROW EXECUTE FUNCTION planted()"
            ),
            None => format!("CREATE TRIGGER planted BEFORE {change} BEGIN {statement}; END"),
        };
        self.run_sql(sql).await;
    }

    /// Makes each such change fail, until [`Self::repair_store`] is called.
    pub(crate) async fn break_store(&self, change: &str) {
        let fail = match self.store_url {
            Some(_) => "RAISE 'planted'",
            None => "SELECT RAISE(ABORT, 'planted')",
        };
        self.before_each(change, fail).await;
    }

    pub(crate) async fn repair_store(&self) {
        self.run_sql(match self.store_url {
            Some(_) => "DROP FUNCTION planted CASCADE",
            None => "DROP TRIGGER planted",
        })
        .await;
    }

    pub(crate) async fn run_sql(&self, sql: impl Into<String>) {
        let (store, sql) = (self.store().await, sql.into());
        store.write(move |tx| tx.execute_batch(&sql)).await.unwrap();
    }
}
