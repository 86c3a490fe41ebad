//! Certificates from Pebble, the test CA of Let's Encrypt. It looks names up only at a DNS server of
//! the test's own, which answers each with 127.0.0.1.

use std::{env, process::Command};

use reqwest::{Certificate, tls::TlsInfo};
use serde_json::json;
use tempfile::TempDir;

use super::{assert_has, diagnosis, until_it_listens};
use crate::harness::*;

struct Pebble {
    process: Process,
    _dns: Process,
    folder: TempDir,
    /// For ACME, for management, and for the DNS server and its management.
    ports: [Port; 4],
}

impl Pebble {
    /// Issues certificates that last for `seconds`, and checks each name at the port of `checked`.
    async fn start(checked: &Port, seconds: u32) -> Option<Self> {
        if !env::split_paths(&env::var_os("PATH")?).any(|it| it.join("pebble").is_file()) {
            skip("there is no `pebble` on PATH; `cargo xtask test` installs it");
            return None;
        }
        let (folder, ports) = (
            tempfile::tempdir().unwrap(),
            [(); 4].map(|()| Port::reserve()),
        );
        let [acme, management, dns, dns_management] =
            ports.each_ref().map(|it| it.address().to_string());
        let own = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let config = json!({ "pebble": {
            "listenAddress": acme,
            "managementListenAddress": management,
            "certificate": "own.pem",
            "privateKey": "own.key",
            "tlsPort": checked.address().port(),
            "certificateValidityPeriod": seconds,
        }});
        for (name, text) in [
            ("own.pem", own.cert.pem()),
            ("own.key", own.signing_key.serialize_pem()),
            ("pebble.json", config.to_string()),
        ] {
            std::fs::write(folder.path().join(name), text).unwrap();
        }
        let mut names = Command::new("pebble-challtestsrv");
        names.args(["-dns01", &dns, "-management", &dns_management]);
        names.args(["-defaultIPv6=", "-http01=", "-https01=", "-tlsalpn01="]);
        let mut pebble = Command::new("pebble");
        pebble
            .args(["-config", "pebble.json", "-dnsserver", &dns])
            .current_dir(&folder);
        // By default it rejects a nonce now and then, which could make an order fail.
        pebble.envs([("PEBBLE_VA_NOSLEEP", "1"), ("PEBBLE_WFE_NONCEREJECT", "0")]);
        let (_dns, process) = (Process::spawn(names), Process::spawn(pebble));
        for port in &ports {
            until_it_listens(port).await;
        }
        Some(Self {
            process,
            _dns,
            folder,
            ports,
        })
    }

    fn configure(&self, site: &Site) {
        let (address, roots) = (self.ports[0].address(), self.folder.path().join("own.pem"));
        site.configure(&format!(
            "public_url = 'https://localhost:{}'
            notify = 'file'
            egress.allow_loopback = true
            destinations.file = {{ kind = 'file', path = 'notices.jsonl' }}
            [tls]
            acme = {{ email = 'ops@example.com', directory = 'https://{address}/dir', ca_file = {roots:?} }}",
            site.listen.address().port()
        ));
    }

    /// The root of the certificates that it issues, in PEM.
    async fn root(&self) -> String {
        let own =
            Certificate::from_pem(&std::fs::read(self.folder.path().join("own.pem")).unwrap());
        let client = http_builder()
            .tls_certs_only([own.unwrap()])
            .build()
            .unwrap();
        let url = format!("https://{}/roots/0", self.ports[1].address());
        Reply::of(client.get(url)).await.body
    }

    fn issued(&self) -> usize {
        self.process.stdout().matches("Issued certificate").count()
    }
}

/// The certificate that a site serves. With a `root`, it must be valid under that.
async fn served(site: &Site, root: Option<&str>) -> Option<Vec<u8>> {
    let client = match root {
        Some(root) => {
            http_builder().tls_certs_only([Certificate::from_pem(root.as_bytes()).unwrap()])
        }
        None => http_builder().tls_danger_accept_invalid_certs(true),
    };
    let url = format!("https://localhost:{}/healthz", site.listen.address().port());
    let reply = client
        .tls_info(true)
        .build()
        .unwrap()
        .get(url)
        .send()
        .await
        .ok()?;
    Some(
        reply
            .extensions()
            .get::<TlsInfo>()?
            .peer_certificate()?
            .to_vec(),
    )
}

#[tokio::test]
async fn a_certificate_is_issued_once_and_outlasts_a_restart_and_a_restore() {
    let site = Site::empty();
    let Some(pebble) = Pebble::start(&site.listen, 90 * 24 * 3600).await else {
        return;
    };
    pebble.configure(&site);
    let root = pebble.root().await;
    site.write("root.pem", &root);
    let trusted = site.path("root.pem");
    let mut rouse = site
        .env("SSL_CERT_FILE", trusted.to_str().unwrap())
        .up()
        .await;
    let first = wait_for("a certificate", async || served(&rouse, Some(&root)).await).await;
    assert_has(
        diagnosis(&rouse, "tls").await,
        "ok: the certificate is from 127.0.0.1",
    );
    if cfg!(target_os = "linux") {
        assert_has(diagnosis(&rouse, "certificate").await, "ok: it is trusted");
    }

    rouse.restart().await;
    assert_eq!(served(&rouse, Some(&root)).await.as_ref(), Some(&first));
    rouse.run(["backup", "copy.db"]).await.success();
    assert!(!rouse.read("copy.db").contains("PRIVATE KEY"));
    rouse.terminate().await;
    rouse.run(["restore", "copy.db"]).await.success();
    rouse.restart().await;
    assert_eq!(served(&rouse, Some(&root)).await, Some(first));
    assert_eq!(
        (
            pebble.issued(),
            rouse.logs().matches("for a certificate").count()
        ),
        (1, 1)
    );
}

#[tokio::test]
async fn it_is_renewed_without_a_restart_and_kept_when_the_authority_is_down() {
    let site = Site::empty();
    let Some(pebble) = Pebble::start(&site.listen, 4).await else {
        return;
    };
    pebble.configure(&site);
    let rouse = site.up().await;
    let first = wait_for("a certificate", async || served(&rouse, None).await).await;
    let renewed = async || served(&rouse, None).await.filter(|it| *it != first);
    wait_for("its renewal", renewed).await;

    pebble.process.kill().await;
    let is_told = async || {
        rouse
            .read("notices.jsonl")
            .contains("cannot get a certificate")
    };
    wait_until("the notice", is_told).await;
    assert!(served(&rouse, None).await.is_some_and(|it| it != first));
    assert_has(
        rouse.run(["status"]).await.stdout,
        "the authority cannot be reached",
    );
    let failures = || rouse.logs().matches("will try again in").count();
    let before = failures();
    wait_until("another attempt", async || failures() > before).await;
    assert_eq!(rouse.json_lines("notices.jsonl").len(), 1);
}

#[tokio::test]
async fn a_name_that_leads_elsewhere_is_reported_with_the_fix() {
    let (site, closed) = (Site::empty(), Port::reserve());
    let Some(pebble) = Pebble::start(&closed, 3600).await else {
        return;
    };
    pebble.configure(&site);
    let rouse = site.up().await;
    wait_until("the notice", async || {
        rouse.read("notices.jsonl").contains("port 443")
    })
    .await;
    assert_has(
        diagnosis(&rouse, "tls").await,
        "fail: Rouse cannot get a certificate for localhost",
    );

    let nameless = Site::new("[tls]\nacme = { email = 'ops@example.com' }");
    assert_has(
        nameless.run(["up"]).await.failure(2),
        "needs a `public_url`",
    );
}

#[tokio::test]
async fn replicas_share_a_certificate_and_any_of_them_answers_the_challenge() {
    let Some(postgres) = test_postgres::shared() else {
        return;
    };
    let store = postgres.new_store();
    let [ordering, checked] = [(); 2].map(|()| Site::on(Some(store.clone())));
    let Some(pebble) = Pebble::start(&checked.listen, 3600).await else {
        return;
    };
    pebble.configure(&ordering);
    pebble.configure(&checked);
    // The first replica takes the lease, but its order waits until the other is up.
    pebble.process.signal(rustix::process::Signal::STOP);
    let ordering = ordering.up().await;
    ordering.process.wait_for_stderr("for a certificate").await;
    let checked = checked.up().await;
    pebble.process.signal(rustix::process::Signal::CONT);

    let root = pebble.root().await;
    let one = wait_for("a certificate", async || {
        served(&ordering, Some(&root)).await
    })
    .await;
    let other = wait_for("its copy", async || served(&checked, Some(&root)).await).await;
    assert_eq!((one == other, pebble.issued()), (true, 1));
    assert!(!checked.logs().contains("for a certificate"));
}
