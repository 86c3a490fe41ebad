//! Keeps the publication in step with the configuration, and with migrations of its tables.

use std::collections::{BTreeMap, BTreeSet};

use tokio_postgres::Client;

use super::setup::{drop_slot, failure, refuse};
use super::{Config, Operation};
use crate::polling::{Pass, PollError};

/// The id of each table that is published, by its name in the configuration.
const TABLES: &str = "tables";

const OPERATIONS: [Operation; 4] = [
    Operation::Insert,
    Operation::Update,
    Operation::Delete,
    Operation::Truncate,
];

/// A table's id, its name, and whether this user can have it published.
const TABLE: &str = "
    SELECT c.oid, c.oid::regclass::text,
           pg_has_role(relowner, 'USAGE') AND has_database_privilege(current_database(), 'CREATE')
           OR EXISTS (SELECT FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid
                      WHERE prrelid = c.oid AND starts_with(pubname, 'rouse_'))
    FROM pg_class c
    WHERE c.oid = COALESCE(to_regclass($1), to_regclass($2)) AND relkind IN ('r', 'p')";

/// The table, or a partition of it, whose updates and deletes a publication would make fail. A
/// partitioned table needs a primary key, since a new partition inherits no other identity.
/// `pg_partition_tree` would lock the partitions.
const WITHOUT_IDENTITY: &str = "
    WITH RECURSIVE tree(id) AS (
        SELECT $1::oid UNION ALL
        SELECT inhrelid FROM tree JOIN pg_inherits ON inhparent = id
        JOIN pg_class p ON p.oid = inhrelid AND relispartition)
    SELECT c.oid::regclass::text, c.relkind = 'p' FROM tree JOIN pg_class c ON c.oid = id
    WHERE c.relkind IN ('r', 'p')
      AND NOT (c.relkind = 'r' AND c.relreplident = 'f' AND (
          current_setting('server_version_num')::int < 180000
          OR NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attgenerated <> '')))
      AND NOT EXISTS (
          SELECT FROM pg_index i WHERE i.indrelid = c.oid AND i.indisvalid AND i.indimmediate
          AND (i.indisprimary AND (c.relkind = 'p' OR c.relreplident = 'd')
               OR i.indisreplident AND c.relkind = 'r' AND c.relreplident = 'i'))
    LIMIT 1";

struct Table {
    id: u32,
    /// As SQL writes it.
    name: String,
    is_allowed: bool,
}

/// What the database has of the configuration's tables, by their names there.
#[derive(Default)]
struct Tables {
    found: BTreeMap<String, Table>,
    /// Why a table cannot be published.
    faults: BTreeMap<String, String>,
}

async fn find_tables(client: &Client, config: &Config) -> Result<Tables, PollError> {
    let needs_identity = config.publishes(Operation::Update) || config.publishes(Operation::Delete);
    let mut tables = Tables::default();
    for name in config.tables.as_slice() {
        let quoted = name.replace('"', "\"\"").replacen('.', "\".\"", 1);
        let exact = format!("\"{quoted}\"");
        let row = client.query_opt(TABLE, &[&exact, name]).await;
        let Some(row) = row.map_err(failure)? else {
            let fault = format!("the database has no table {name:?}; correct `tables`");
            tables.faults.insert(name.clone(), fault);
            continue;
        };
        let table = Table {
            id: row.get(0),
            name: row.get(1),
            is_allowed: row.get(2),
        };
        let unfit = client.query_opt(WITHOUT_IDENTITY, &[&table.id]).await;
        if let Some(unfit) = unfit.map_err(failure)?.filter(|_| needs_identity) {
            let (unfit, is_partitioned): (&str, bool) = (unfit.get(0), unfit.get(1));
            let other_fix = match is_partitioned {
                true => String::new(),
                false => format!("or run ALTER TABLE {unfit} REPLICA IDENTITY FULL, "),
            };
            let fault = format!(
                "the table {unfit} has no usable replica identity, so publishing it would make \
                 your application's updates and deletes fail. Give it a primary key, \
                 {other_fix}or set `operations = \"insert\"`"
            );
            tables.faults.insert(name.clone(), fault);
        }
        tables.found.insert(name.clone(), table);
    }
    Ok(tables)
}

/// Fails unless every table can be published. It changes nothing.
pub(super) async fn check(client: &Client, config: &Config) -> Result<(), PollError> {
    let Tables { found, faults } = find_tables(client, config).await?;
    let forbidden = found.values().find(|it| !it.is_allowed).map(|it| {
        format!(
            "this user may not publish {}; `rouse up` prints the statement for its owner to run",
            it.name
        )
    });
    (faults.into_values().next().or(forbidden)).map_or(Ok(()), refuse)
}

/// The statements that make the publication `name` hold these tables, in place of those it has.
fn statements(
    config: &Config,
    name: &str,
    wanted: &BTreeMap<u32, String>,
    operations: Option<Vec<bool>>,
    held: &BTreeMap<u32, String>,
) -> String {
    let publish = OPERATIONS.into_iter().filter(|it| config.publishes(*it));
    let publish = Vec::from_iter(publish.map(|it| format!("{it:?}").to_lowercase())).join(", ");
    let options = format!("(publish = '{publish}', publish_via_partition_root = true)");
    let change = |verb: &str, these: &BTreeMap<u32, String>, those: &BTreeMap<u32, String>| {
        let others = these.iter().filter(|(id, _)| !those.contains_key(id));
        let list = Vec::from_iter(others.map(|(_, table)| format!("ONLY {table}"))).join(", ");
        (!list.is_empty()).then(|| format!("ALTER PUBLICATION {name} {verb} TABLE {list}"))
    };
    let set_up = match operations {
        None => Some(format!("CREATE PUBLICATION {name} WITH {options}")),
        Some(old) if old == OPERATIONS.map(|it| config.publishes(it)) => None,
        Some(_) => Some(format!("ALTER PUBLICATION {name} SET {options}")),
    };
    let all = [
        change("DROP", held, wanted),
        set_up,
        change("ADD", wanted, held),
    ];
    Vec::from_iter(all.into_iter().flatten()).join("; ")
}

/// Makes the publication `name` match the configuration. If it does already, this needs no rights.
///
/// Once the slot exists, a table's fault is only a warning, which this returns: a slot that is not
/// read would fill the database's disk. That table leaves the publication until it is mended.
pub(super) async fn update(
    client: &Client,
    config: &Config,
    name: &str,
    pass: &mut Pass,
) -> Result<Option<String>, PollError> {
    let Tables { found, faults } = find_tables(client, config).await?;
    let sql = "SELECT ARRAY[pubinsert, pubupdate, pubdelete, pubtruncate], ids, names,
                      EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = pubname)
               FROM pg_publication p, LATERAL (
                   SELECT COALESCE(array_agg(prrelid), '{}') AS ids,
                          COALESCE(array_agg(prrelid::regclass::text), '{}') AS names
                   FROM pg_publication_rel WHERE prpubid = p.oid) AS held
               WHERE pubname = $1";
    let existing = client.query_opt(sql, &[&name]).await.map_err(failure)?;
    let is_running = existing.as_ref().is_some_and(|row| row.get(3));
    let held = BTreeMap::from_iter(existing.iter().flat_map(|row| {
        let (ids, names): (Vec<u32>, Vec<String>) = (row.get(1), row.get(2));
        ids.into_iter().zip(names)
    }));
    if existing.is_none() {
        // A slot cannot read past a change that was made while its publication was missing.
        drop_slot(client, name).await?;
    }
    let mut warning = faults.values().next().cloned();
    if let Some(fault) = warning.take_if(|_| !is_running) {
        return refuse(fault);
    }

    let fit = found.iter().filter(|(key, _)| !faults.contains_key(*key));
    let wanted = BTreeMap::from_iter(fit.map(|(_, it)| (it.id, it.name.clone())));
    let sql = statements(config, name, &wanted, existing.map(|row| row.get(0)), &held);
    let mut published = BTreeSet::from_iter(wanted.keys());
    if !sql.is_empty()
        && let Err(error) = client.batch_execute(&sql).await
    {
        let PollError { message, kind } = failure(error);
        let message = format!("{message}; as the tables' owner, run {sql}");
        if !is_running {
            return Err(kind.because(message));
        }
        warning = Some(warning.map_or(message.clone(), |fault| format!("{fault}. {message}")));
        published = held.keys().collect();
    }

    let ids = found.iter().map(|(key, it)| (key, it.id));
    let now = BTreeMap::from_iter(ids.filter(|(_, id)| published.contains(id)));
    let before: BTreeMap<String, u32> = pass.recall(TABLES).unwrap_or_default();
    let was_missed = |key: &&String| {
        (before.get(*key)).is_some_and(|id| now.get(key) != Some(id) || !held.contains_key(id))
    };
    if let Some(key) = config.tables.as_slice().iter().find(was_missed) {
        pass.gap = Some(match warning.as_ref().filter(|_| !now.contains_key(key)) {
            Some(why) => format!("the table {key} is no longer read: {why}"),
            None => format!("the table {key} was made anew, or had left the publication {name}"),
        });
    }
    pass.remember(TABLES, &now);
    Ok(warning)
}
