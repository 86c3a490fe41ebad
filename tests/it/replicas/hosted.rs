//! PostgreSQL as it is hosted: behind a pooler, restarted, and failed over.

use std::{collections::BTreeSet, sync::Arc};

use serde_json::json;
use test_postgres::{Pooler, Server};

use super::*;
use crate::triggers::{ECHO, config, order, publish};

const LOST: &str = "the store has lost commits";

/// Two replicas with a trigger, and a webhook subscription.
struct Cluster {
    replicas: [Rouse; 2],
    receiver: Receiver,
}

impl Cluster {
    async fn start(urls: [&str; 2]) -> Self {
        let replicas = up(urls.map(|url| site_on(url, ECHO, &config("")))).await;
        let receiver = Receiver::start().await;
        let subscribe = json!({ "name": "order.paid", "delivery": receiver.delivery() });
        (replicas[1].mcp(TOKEN).result("events/subscribe", subscribe)).await;
        Self { replicas, receiver }
    }

    /// Sends each event until it is accepted, to the replicas in turn.
    async fn publish(&self, ids: &[impl AsRef<str>]) {
        for (id, replica) in ids.iter().zip(self.replicas.iter().cycle()) {
            let is_accepted = async || {
                let status = replica.publish(TOKEN, order(id.as_ref())).await.status;
                assert!([202, 503].contains(&status), "{status}");
                status == 202
            };
            wait_until("an event's acceptance", is_accepted).await;
        }
    }

    /// Waits until exactly these events have reached the subscriber, and have a result.
    async fn expect(&self, ids: &[impl AsRef<str>]) {
        let wanted = BTreeSet::from_iter(ids.iter().map(|id| id.as_ref().to_owned()));
        let ids_in = |bodies: Vec<Value>| {
            let ids = bodies.iter().filter_map(|it| it["eventId"].as_str());
            BTreeSet::from_iter(ids.map(str::to_owned))
        };
        let delivered = || {
            ids_in(
                self.receiver
                    .deliveries()
                    .iter()
                    .map(Delivery::json)
                    .collect(),
            )
        };
        wait_until("the webhooks", async || delivered().is_superset(&wanted)).await;
        let answered = async || ids_in(results(&self.replicas, 0).await);
        wait_until("the results", async || {
            answered().await.is_superset(&wanted)
        })
        .await;
        assert_eq!([delivered(), answered().await], [wanted.clone(), wanted]);
    }

    /// Publishes all the while that `outage` runs, and expects each event to have one run.
    async fn outlast(&self, outage: impl FnOnce() + Send + 'static) {
        let mut ids = vec!["first".to_owned()];
        self.publish(&ids).await;
        self.expect(&ids).await;
        let (outage, mut is_last) = (std::thread::spawn(outage), false);
        while !is_last {
            is_last = outage.is_finished();
            let next = [1, 2].map(|n| format!("event-{}", ids.len() + n));
            self.publish(&next).await;
            ids.extend(next);
            self.expect(&ids).await;
        }
        outage.join().unwrap();
        let runs = count(&self.replicas[0], "host_runs").await;
        assert_eq!(runs, ids.len() as u64);
    }
}

/// A server and its standby, and a URL that names both.
struct Pair {
    primary: Server,
    standby: Server,
    url: String,
    _ports: [Port; 2],
}

impl Pair {
    fn start() -> Option<Arc<Self>> {
        test_postgres::is_installed().then_some(())?;
        let ports = [Port::reserve(), Port::reserve()];
        let [first, second] = ports.each_ref().map(|port| port.address());
        let primary = Server::start_on(first.port(), None).unwrap();
        Some(Arc::new(Self {
            standby: primary.standby(second.port()).unwrap(),
            // The standby comes first, so Rouse has to pass it over.
            url: primary.url().replace('@', &format!("@{second},")),
            primary,
            _ports: ports,
        }))
    }

    /// Makes each later commit wait for the standby, or stops that.
    async fn replicate(&self, state: &str) {
        let sql = |sql: &str| self.primary.sql(&self.primary.url(), sql).unwrap();
        let names = if state == "sync" { "*" } else { "" };
        sql(&format!(
            "ALTER SYSTEM SET synchronous_standby_names = '{names}'"
        ));
        sql("SELECT pg_reload_conf()");
        let is_set = async || sql("SELECT sync_state FROM pg_stat_replication") == state;
        wait_until("the standby", is_set).await;
    }
}

#[tokio::test]
async fn stores_that_share_one_pooled_session_stay_apart_and_leave_nothing_in_it() {
    let (Some(server), Some(program)) = (test_postgres::shared(), system_program("pgbouncer"))
    else {
        return;
    };
    let (port, size) = (Port::reserve(), "default_pool_size = 1");
    let pooler = Pooler::start(&program, server, port.address().port(), size).unwrap();
    let session = || {
        let sql = "SELECT pg_backend_pid(), (SELECT COUNT(*) FROM pg_prepared_statements),
                          (SELECT COUNT(*) FROM pg_listening_channels()),
                          (SELECT string_agg(name || setting, ' ' ORDER BY name) FROM pg_settings),
                          COALESCE(current_setting('rouse.channel', true), '')";
        server.sql(&pooler.route(&server.url()), sql).unwrap()
    };
    let before = session();

    let url = pooler.route(&server.new_store());
    let cluster = Cluster::start([&url, &url]).await;
    let other = site_on(&pooler.route(&server.new_store()), ECHO, &config(""));
    let other = [other.up().await];
    let [first, second] = &cluster.replicas;
    let create = ["token", "create", "shop", "--subscribe", "*"];
    let token = first.run(create).await.success();
    let selection = json!({ "name": "order.paid" });
    let mut stream = second.mcp(token.trim()).stream(selection).await;

    cluster.publish(&["a", "b", "a", "c"]).await;
    publish(&other[0], &["c", "d"]).await;
    for id in ["a", "b", "c"] {
        assert_eq!(stream.next_event().await["eventId"], id);
    }
    cluster.expect(&["a", "b", "c"]).await;
    assert_eq!(result_ids(&other, 2).await, ["c", "d"]);
    assert_eq!(session(), before);
}

#[tokio::test]
async fn replicas_outlast_a_crash_of_the_newest_postgres_with_and_without_a_pooler() {
    let (Some(prefix), Some(program)) = (newest_postgres(), system_program("pgbouncer")) else {
        return;
    };
    let ports = [Port::reserve(), Port::reserve()];
    let [direct, pooled] = ports.each_ref().map(|port| port.address().port());
    let server = Arc::new(Server::start_on(direct, Some(&prefix)).unwrap());
    let version = server.sql(&server.url(), "SHOW server_version").unwrap();
    assert!(version.starts_with("18."), "{version}");
    let pooler = Pooler::start(&program, &server, pooled, "server_login_retry = 1").unwrap();
    let url = server.url();
    let cluster = Cluster::start([&pooler.route(&url), &url]).await;
    let same = Arc::clone(&server);
    let restart = move || same.crash().and_then(|()| same.resume()).unwrap();
    cluster.outlast(restart).await;
}

#[tokio::test]
async fn replicas_follow_a_failover_to_a_synchronous_standby_and_lose_nothing() {
    let Some(pair) = Pair::start() else { return };
    pair.replicate("sync").await;
    let cluster = Cluster::start([&pair.url, &pair.url]).await;
    let same = Arc::clone(&pair);
    let fail_over = move || {
        same.primary
            .crash()
            .and_then(|()| same.standby.promote())
            .unwrap()
    };
    cluster.outlast(fail_over).await;
}

#[tokio::test]
async fn after_a_failover_to_a_standby_that_was_behind_no_new_event_is_skipped() {
    let Some(pair) = Pair::start() else { return };
    pair.replicate("sync").await;
    let mut cluster = Cluster::start([&pair.url, &pair.url]).await;
    cluster.publish(&["kept"]).await;
    pair.replicate("async").await;
    pair.standby.crash().unwrap();
    cluster.publish(&["lost-1", "lost-2"]).await;
    cluster.expect(&["kept", "lost-1", "lost-2"]).await;
    let poll = async |rouse: &Rouse, cursor: &Value| {
        let params = json!({ "name": "order.paid", "cursor": cursor });
        rouse.mcp(TOKEN).result("events/poll", params).await
    };
    let cursor = poll(&cluster.replicas[0], &Value::Null).await["cursor"].clone();

    pair.primary.crash().unwrap();
    pair.standby.resume().unwrap();
    pair.standby.promote().unwrap();
    for replica in &mut cluster.replicas {
        assert!(replica.process.finish().await.failure(1).contains(LOST));
        replica.restart().await;
    }
    // These take the numbers of the lost events.
    cluster.publish(&["new-1", "new-2"]).await;
    cluster
        .expect(&["kept", "lost-1", "lost-2", "new-1", "new-2"])
        .await;
    let page = poll(&cluster.replicas[1], &cursor).await;
    let ids = page["events"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| &it["eventId"]);
    assert_eq!(Vec::from_iter(ids), ["new-1", "new-2"]);
    assert_eq!(page["truncated"], true);
}

#[tokio::test]
async fn a_replica_stops_when_its_database_has_lost_writes_but_no_event() {
    let Some([site]) = sites("", &format!("{PUBLISHER}\n[limits]\nlease = '5s'")) else {
        return;
    };
    let rouse = site.up().await;
    rouse.run_sql("DELETE FROM replica_commits").await;
    assert!(rouse.process.finish().await.failure(1).contains(LOST));
}

#[tokio::test]
async fn a_replica_appends_nothing_after_an_event_that_another_has_replaced() {
    let Some([site]) = sites("", PUBLISHER) else {
        return;
    };
    let rouse = site.up().await;
    publish(&rouse, &["a"]).await;
    rouse.run_sql("UPDATE events SET nonce = ~nonce").await;
    // The replica may have stopped already.
    let request = http().post(rouse.url("/publish")).bearer_auth(TOKEN);
    let _ = request.json(&order("b")).send().await;
    assert!(rouse.process.finish().await.failure(1).contains(LOST));
    assert_eq!(count(&rouse, "events").await, 1);
}
