//! A real Alertmanager, and requests in the forms that Grafana and PagerDuty document.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use aws_lc_rs::hmac;
use jiff::Timestamp;
use tempfile::TempDir;

use super::*;

struct Alertmanager {
    process: Process,
    program: PathBuf,
    folder: TempDir,
    port: Port,
    /// What Prometheus would send again after a restart.
    firing: Vec<Value>,
}

impl Alertmanager {
    async fn start(hook: String, max_alerts: usize) -> Option<Self> {
        let (program, folder, port) = (
            system_program("prometheus-alertmanager")?,
            TempDir::new().unwrap(),
            Port::reserve(),
        );
        let hook = json!({ "url": hook, "max_alerts": max_alerts, "http_config": { "authorization": { "credentials": SECRET } } });
        let config = json!({
            "route": { "receiver": "rouse", "group_wait": "0s", "group_interval": "200ms" },
            "receivers": [{ "name": "rouse", "webhook_configs": [hook] }],
        });
        fs::write(folder.path().join("config.yml"), config.to_string()).unwrap();
        let process = Self::spawn(&program, &folder, &port).await;
        Some(Self {
            process,
            program,
            folder,
            port,
            firing: Vec::new(),
        })
    }

    async fn spawn(program: &Path, folder: &TempDir, port: &Port) -> Process {
        let mut command = Command::new(program);
        command.current_dir(folder).env_clear();
        command.args([
            "--config.file=config.yml",
            "--storage.path=.",
            "--cluster.listen-address=",
        ]);
        command.arg(format!("--web.listen-address={}", port.address()));
        let process = Process::spawn(command);
        process.wait_for_stderr("Listening on").await;
        process
    }

    async fn post(&self, alerts: &[Value]) {
        let request = http().post(format!("http://{}/api/v2/alerts", self.port.address()));
        assert_eq!(Reply::of(request.json(alerts)).await.status, 200);
    }
}

fn alert(name: impl ToString) -> Value {
    json!({
        "labels": { "alertname": name.to_string(), "severity": "critical" },
        "annotations": { "summary": "It is down" },
        "startsAt": Timestamp::now() - jiff::SignedDuration::from_mins(1),
    })
}

impl Peer for Alertmanager {
    const BURST: usize = 40;
    const SERIAL: &str = "name";
    const HAS_POSITION: bool = false;

    async fn add(&mut self, serials: Range<usize>) {
        self.firing.extend(serials.map(alert));
        self.post(&self.firing).await;
    }

    async fn crash(&mut self) {
        self.process.kill().await;
        self.process = Self::spawn(&self.program, &self.folder, &self.port).await;
        self.post(&self.firing).await;
    }
}

async fn start_for(kind: &str, keys: &str) -> Rouse {
    Rouse::start(&config(&format!(
        "kind = '{kind}'\nsecret = '{SECRET}'\n{keys}"
    )))
    .await
}

#[tokio::test]
async fn alertmanager_keeps_the_contract() {
    let mut rouse = start_for("alertmanager", "").await;
    let Some(mut peer) = Alertmanager::start(rouse.url("/ingest/it"), 0).await else {
        return;
    };
    contract::check(&mut peer, &mut rouse).await;
}

#[tokio::test]
async fn each_alert_makes_one_event_when_it_fires_and_one_when_it_is_resolved() {
    let rouse = example("alerts.toml")
        .env("ALERTS_TOKEN", SECRET)
        .up()
        .await;
    let Some(peer) = Alertmanager::start(rouse.url("/ingest/alerts"), 0).await else {
        return;
    };
    let (disk, mut resolved) = (alert("Disk"), alert("Api"));
    let count = async |count| {
        wait_for("alerts", async || {
            Some(events(&rouse, "alerts").await).filter(|it| it.len() >= count)
        })
        .await
    };
    peer.post(std::slice::from_ref(&resolved)).await;
    count(1).await;
    // The next notification lists the first alert again, with other words.
    resolved["annotations"]["summary"] = json!("It is still down");
    peer.post(&[resolved.clone(), disk]).await;
    count(2).await;
    resolved["endsAt"] = json!(Timestamp::now());
    peer.post(&[resolved]).await;

    let all = count(3).await;
    assert_eq!(field(&all, "name"), json!(["Api", "Disk", "Api"]));
    assert_eq!(
        Vec::from_iter(all.iter().map(|it| &*it.name)),
        ["firing", "firing", "resolved"]
    );
    assert!(all[2].data["ends_at"].is_string() && all[0].data["ends_at"].is_null());
    assert!(
        first_result(&rouse).await["output"]
            .as_str()
            .unwrap()
            .contains("It is down")
    );
}

#[tokio::test]
async fn alerts_that_the_sender_leaves_out_are_a_gap() {
    let rouse = start_for("alertmanager", "").await;
    let Some(mut peer) = Alertmanager::start(rouse.url("/ingest/it"), 2).await else {
        return;
    };
    peer.add(0..5).await;
    expect_gap(&rouse, "left 3 alerts out").await;
    arrived(&rouse, 2).await;
}

fn sign(text: &str) -> String {
    hex::encode(hmac::sign(
        &hmac::Key::new(hmac::HMAC_SHA256, SECRET.as_bytes()),
        text.as_bytes(),
    ))
}

#[tokio::test]
async fn grafana_with_a_timestamp_header_takes_only_a_fresh_signature() {
    let rouse = start_for("grafana", "timestamp_header = 'X-Time'").await;
    let mut firing = alert("Slow");
    (firing["status"], firing["values"]) = (json!("firing"), json!({ "B": 44.5 }));
    let body = json!({ "receiver": "ops", "alerts": [firing, 7] }).to_string();
    let post = || {
        http()
            .post(rouse.url("/ingest/it"))
            .bearer_auth(SECRET)
            .body(body.clone())
    };
    let signed = |time: i64| {
        post().header("x-time", time).header(
            "x-grafana-alerting-signature",
            sign(&format!("{time}:{body}")),
        )
    };
    let now = Timestamp::now().as_second();
    for (request, status) in [(post(), 401), (signed(now - 3600), 401), (signed(now), 200)] {
        assert_eq!(Reply::of(request).await.status, status);
    }
    let all = events(&rouse, "it").await;
    assert_eq!(
        (field(&all, "values"), field(&all, "receiver")),
        (json!([{ "B": 44.5 }]), json!(["ops"]))
    );
}

#[tokio::test]
async fn pagerdutys_ping_makes_no_event_and_each_change_of_an_incident_makes_one() {
    let rouse = start_for("pagerduty", "").await;
    for kind in [
        "pagey.ping",
        "incident.triggered",
        "incident.resolved",
        "incident.resolved",
        "service.created",
    ] {
        let data = json!({ "id": "Q1", "title": "Down", "service": { "summary": "API" }, "priority": null });
        let body = json!({ "event": { "id": kind, "event_type": kind, "occurred_at": Timestamp::now(), "data": data } }).to_string();
        let request = http()
            .post(rouse.url("/ingest/it"))
            .header("x-pagerduty-signature", format!("v1={}", sign(&body)));
        assert!(matches!(
            Reply::of(request.body(body)).await.status,
            200 | 202
        ));
    }
    let all = events(&rouse, "it").await;
    assert_eq!(
        Vec::from_iter(all.iter().map(|it| &*it.name)),
        ["incident.triggered", "incident.resolved"]
    );
    assert_eq!(field(&all, "service"), json!(["API", "API"]));
}

#[tokio::test]
async fn pagerduty_has_a_sample_for_a_test_of_a_trigger() {
    let site = Site::new(&config(&format!(
        "kind = 'pagerduty'\nsecret = '{SECRET}'
         [triggers.page]\nevent = 'it.incident.triggered'\nagent = 'none'"
    )));
    let shown = site.run(["trigger", "test", "page", "--json"]).await;
    let shown: Value = shown.success().parse().unwrap();
    assert_eq!(shown["event"]["data"]["priority"], "P1");
}
