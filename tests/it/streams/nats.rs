use test_nats::Server;

use super::*;

const ORDERS: &str = "[events.'it.orders']\nsource = 'it'\npayload = { serial.type = 'integer', shop = {}, subject = '$._meta.subject' }";

struct Nats(
    Server,
    #[expect(dead_code, reason = "it keeps the port over a restart")] Port,
);

impl Nats {
    /// `settings` are those of the stream `ORDERS`.
    fn start(settings: Value) -> Option<Self> {
        system_program("nats-server")?;
        let port = Port::reserve();
        let nats = Self(
            Server::start(&std::env::temp_dir(), port.address()).unwrap(),
            port,
        );
        nats.create(settings);
        Some(nats)
    }

    fn create(&self, mut settings: Value) {
        (settings["name"], settings["subjects"]) = (json!("ORDERS"), json!(["orders.>"]));
        self.0
            .api("STREAM.CREATE.ORDERS", &settings.to_string())
            .unwrap();
    }

    fn keys(&self, more: &str) -> String {
        format!(
            "kind = 'nats'\nurl = 'nats://{}'\nstream = 'ORDERS'\n{more}\n{ORDERS}",
            self.0.address
        )
    }

    fn send(&self, subject: &str, text: &str) {
        self.0.publish([(subject.into(), text.into())]).unwrap();
    }
}

impl Peer for Nats {
    const BURST: usize = 2500;

    async fn add(&mut self, serials: Range<usize>) {
        let message = |serial| {
            (
                "orders.paid".to_owned(),
                json!({ "serial": serial }).to_string(),
            )
        };
        self.0.publish(serials.map(message)).unwrap();
    }

    async fn crash(&mut self) {
        self.0.restart("").unwrap();
    }
}

#[tokio::test]
async fn nats_keeps_the_contract_and_the_order() {
    let Some(mut nats) = Nats::start(json!({})) else {
        return;
    };
    let mut rouse = start(&nats.keys("")).await;
    contract::check(&mut nats, &mut rouse).await;
    assert!(
        events(&rouse, "it")
            .await
            .is_sorted_by_key(|it| it.data["serial"].as_u64())
    );
}

#[tokio::test]
async fn a_stream_that_deletes_what_is_acknowledged_loses_nothing_and_ends_up_empty() {
    for retention in ["interest", "workqueue"] {
        let Some(mut nats) = Nats::start(json!({ "retention": retention })) else {
            return;
        };
        let mut rouse = start(&nats.keys("")).await;
        let held = |nats: &Nats| {
            nats.0.api("STREAM.INFO.ORDERS", "").unwrap()["state"]["messages"].clone()
        };
        rouse.break_store("INSERT ON events").await;
        nats.add(0..50).await;
        passes(&rouse, "it", "failed", 0).await;
        rouse.kill().await;
        nats.add(50..100).await;
        assert_eq!(held(&nats), 100, "{retention}");
        rouse.repair_store().await;
        rouse.restart().await;
        assert_eq!(
            field(&arrived(&rouse, 100).await, "serial"),
            Value::from_iter(0..100)
        );
        wait_until("the acknowledgements", async || held(&nats) == 0).await;
        assert_eq!(gap_marks(&rouse).await, 0, "{retention}");
    }
}

#[tokio::test]
async fn discarded_messages_and_a_stream_made_anew_are_gaps() {
    let Some(mut nats) = Nats::start(json!({ "max_msgs": 3 })) else {
        return;
    };
    nats.add(0..1).await;
    let mut rouse = start(&nats.keys("")).await;
    rouse.kill().await;
    nats.add(1..6).await;
    rouse.restart().await;
    expect_gap(&rouse, "discarded messages from number 2 on").await;
    assert_eq!(field(&arrived(&rouse, 3).await, "serial"), json!([3, 4, 5]));

    rouse.terminate().await.success();
    nats.0.api("STREAM.DELETE.ORDERS", "").unwrap();
    nats.create(json!({}));
    nats.add(10..20).await;
    rouse.restart().await;
    expect_gap(&rouse, "made anew").await;
    assert_eq!(
        field(&arrived(&rouse, 13).await[3..], "serial"),
        Value::from_iter(10..20)
    );
}

#[tokio::test]
async fn numbers_that_the_server_gives_out_again_are_a_gap_and_their_messages_are_read() {
    let Some(mut nats) = Nats::start(json!({})) else {
        return;
    };
    let mut rouse = start(&nats.keys("")).await;
    nats.add(0..2).await;
    let (data, copy) = (nats.0.data(), nats.0.data().with_extension("copy"));
    let mut copying = std::process::Command::new("cp");
    assert!(
        copying
            .arg("-R")
            .args([&data, &copy])
            .status()
            .unwrap()
            .success()
    );
    nats.add(2..4).await;
    arrived(&rouse, 4).await;
    let (sql, store) = ("SELECT value FROM polled_memory", rouse.store().await);
    wait_until("the position", async || {
        let stored = store.read(|tx| tx.query_one(sql, &[], |row| row.json::<Value>(0)));
        stored.await.unwrap()["sequence"] == 4
    })
    .await;
    rouse.kill().await;

    // As after a loss of power, the server has forgotten its last two messages.
    nats.0.kill();
    std::fs::remove_dir_all(&data).unwrap();
    std::fs::rename(copy, data).unwrap();
    nats.crash().await;
    nats.add(4..8).await;
    rouse.restart().await;
    expect_gap(&rouse, "has lost its end").await;
    assert_eq!(
        field(&arrived(&rouse, 8).await, "serial"),
        Value::from_iter(0..8)
    );
}

#[tokio::test]
async fn another_programs_consumer_is_left_alone() {
    let Some(nats) = Nats::start(json!({ "retention": "interest" })) else {
        return;
    };
    let theirs = json!({ "stream_name": "ORDERS", "config": { "durable_name": "billing", "ack_policy": "explicit" } });
    let made = (nats.0).api(
        "CONSUMER.DURABLE.CREATE.ORDERS.billing",
        &theirs.to_string(),
    );
    let rouse = Rouse::start(&config(&nats.keys("consumer = 'billing'"))).await;
    health_when(&rouse, "it", says("is another program's")).await;
    let left = nats.0.api("CONSUMER.LIST.ORDERS", "").unwrap();
    assert_eq!(left["total"], 1);
    assert_eq!(left["consumers"][0]["created"], made.unwrap()["created"]);
}

#[tokio::test]
async fn a_message_that_cannot_be_read_is_recorded_and_holds_up_no_other() {
    let Some(nats) = Nats::start(json!({})) else {
        return;
    };
    let rouse = start(&nats.keys("subject = 'orders.eu.>'\nheaders.shop = 'X-Shop'")).await;
    nats.send("orders.us.paid", r#"{"serial": 1}"#);
    nats.send("orders.eu.paid", "<order/>");
    nats.send(
        "orders.eu.paid",
        "NATS/1.0\r\nX-Shop: acme\r\n\r\n{\"serial\": 3}",
    );
    let all = arrived(&rouse, 1).await;
    assert_eq!(
        all[0].data,
        json!({ "serial": 3, "shop": "acme", "subject": "orders.eu.paid" })
    );
    expect_passed_over(&rouse, "ORDERS:2:").await;
    assert_eq!(gap_marks(&rouse).await, 0);
}

#[tokio::test]
async fn it_signs_in_over_tls_by_password_token_nkey_or_certificate() {
    // A key pair that was made for this test.
    const SEED: &str = "SUAD6TWB3I45KVDVQ4S5A3HYLM57TXM26S6QRMN3DHBK3FFANW2E5NLZSE";
    const USER: &str = "UBY4SGPZQG2AWJAM3EHWLRRCZTA4U5ZZDUANHZLMTSQIHP5W4ZZHHVXH";
    let (Some(mut nats), files) = (Nats::start(json!({})), certificates()) else {
        return;
    };
    let folder = files.path().display();
    std::fs::write(files.path().join("user.nk"), format!("{SEED}\n")).unwrap();
    let tls = format!(
        "tls {{ cert_file: '{folder}/own.pem', key_file: '{folder}/own.key', ca_file: '{folder}/ca.pem'"
    );
    let ca = format!("ca = '{folder}/ca.pem'");
    for (server, keys) in [
        (
            format!("}}\nauthorization {{ user: me, password: '{SECRET}' }}"),
            format!("user = 'me'\npassword = '{SECRET}'"),
        ),
        (
            format!("}}\nauthorization {{ token: '{SECRET}' }}"),
            format!("token = '{SECRET}'"),
        ),
        (
            format!("}}\nauthorization {{ users: [{{ nkey: {USER} }}] }}"),
            format!("credentials = '{folder}/user.nk'"),
        ),
        (
            ", verify: true }".into(),
            format!("certificate = '{folder}/own.pem'\nkey = '{folder}/own.key'"),
        ),
    ] {
        nats.0.restart(&format!("{tls} {server}")).unwrap();
        for (keys, verdict) in [(format!("{ca}\n{keys}"), "ok"), (ca.clone(), "fail")] {
            let (found, detail) = diagnosis(&Site::new(&config(&nats.keys(&keys))), "it").await;
            assert!(
                found == verdict && !detail.contains(SECRET),
                "{keys}: {detail}"
            );
        }
    }
    let (_, detail) = diagnosis(&Site::new(&config(&nats.keys(""))), "it").await;
    assert!(detail.contains("`ca`"), "{detail}");
}

#[tokio::test]
async fn the_example_wakes_an_agent() {
    let Some(nats) = Nats::start(json!({})) else {
        return;
    };
    let rouse = example("nats.toml")
        .env("NATS_SERVER", &nats.0.address.to_string())
        .up()
        .await;
    ready(&rouse, "bus").await;
    nats.send(
        "orders.refunded.eu",
        r#"{"id": "o-1042", "total": 900, "card": "undeclared"}"#,
    );
    let result = first_result(&rouse).await.to_string();
    assert!(
        result.contains("o-1042") && !result.contains("undeclared"),
        "{result}"
    );
}

#[tokio::test]
async fn one_replica_reads_and_another_goes_on_from_its_position() {
    let (Some(mut nats), Some(database)) = (
        Nats::start(json!({ "retention": "workqueue" })),
        test_postgres::shared(),
    ) else {
        return;
    };
    let (store, mut replicas) = (database.new_store(), Vec::new());
    for _ in 0..2 {
        let site = Site::on(Some(store.clone()));
        site.configure(&format!("limits.lease = '2s'\n{}", config(&nats.keys(""))));
        replicas.push(site.up().await);
    }
    nats.add(0..10).await;
    arrived(&replicas[0], 10).await;
    let stored = async |replica: &Rouse| replica.counter("rouse_intake_accepted_total", &[]).await;
    let reader = usize::from(stored(&replicas[1]).await > 0);
    assert_eq!(stored(&replicas[1 - reader]).await, 0);
    replicas[reader].kill().await;
    nats.add(10..20).await;
    assert_eq!(
        field(&arrived(&replicas[0], 20).await, "serial"),
        Value::from_iter(0..20)
    );
}

#[tokio::test]
async fn the_examples_trigger_is_tested_on_a_sample() {
    let site = example("nats.toml");
    let shown = site.run(["trigger", "test", "refunds"]).await.success();
    assert!(shown.contains("\"total\":"), "{shown}");
}
