//! OTLP arrives at `otel-tui`, a build of the OpenTelemetry Collector that shows what it receives.

use std::{path::PathBuf, process::Command};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tokio::net::TcpStream;

use crate::{harness::*, triggers::publish};

/// The collector, in a terminal that tmux provides.
struct Collector {
    tmux: PathBuf,
    folder: TempDir,
    /// For HTTP, and for gRPC.
    ports: [Port; 2],
    pid: Option<Pid>,
}

impl Collector {
    /// `None` skips the test.
    async fn start(token: &str) -> Option<Self> {
        let program = conda_program("otel-tui")?;
        let mut collector = Self {
            tmux: system_program("tmux")?,
            folder: tempfile::tempdir().unwrap(),
            ports: [Port::reserve(), Port::reserve()],
            pid: None,
        };
        let [http, grpc] = collector.ports.each_ref().map(Port::address);
        let pid = collector.tmux(&format!(
            "new-session -d -P -F #{{pane_pid}} -x 240 -y 160 -e AUTH_TOKEN={token}\n{}\n\
             --host 127.0.0.1 --http {} --grpc {} --disable-internal-metrics",
            program.display(),
            http.port(),
            grpc.port(),
        ));
        collector.pid = Pid::from_raw(pid.trim().parse().unwrap());
        wait_until("its port", async || TcpStream::connect(http).await.is_ok()).await;
        collector.wait_for_screen(&["Tab to switch"]).await;
        Some(collector)
    }

    fn tmux(&self, words: &str) -> String {
        let mut command = Command::new(&self.tmux);
        command.args(["-u", "-f", "/dev/null", "-S"]);
        command.arg(self.folder.path().join("socket"));
        let output = command.args(words.split_whitespace()).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8_lossy(&output.stdout).into_owned()
    }

    /// The screen's words, with one space between them.
    fn screen(&self) -> String {
        Vec::from_iter(self.tmux("capture-pane -p").split_whitespace()).join(" ")
    }

    async fn wait_for_screen(&self, texts: &[&str]) {
        wait_until(&format!("{texts:?}"), async || {
            let screen = self.screen();
            texts.iter().all(|text| screen.contains(text))
        })
        .await;
    }

    /// Moves down the list of metrics until the details are those of `name`.
    async fn select(&self, name: &str) {
        let shown = || {
            let screen = self.screen();
            let (_, rest) = screen.split_once("name: rouse_")?;
            Some(format!("rouse_{}", rest.split(' ').next()?))
        };
        let mut now = wait_for("a metric's details", async || shown()).await;
        while now != name {
            self.tmux("send-keys Down");
            let next = wait_for(name, async || shown().filter(|it| *it != now)).await;
            now = next;
        }
    }
}

impl Drop for Collector {
    /// The collector outlives its terminal, and tmux ends with it.
    fn drop(&mut self) {
        if let Some(pid) = self.pid {
            let _ = kill_process(pid, Signal::KILL);
        }
    }
}

#[tokio::test]
async fn the_opentelemetry_collector_gets_sums_and_gauges_with_their_labels() {
    let Some(collector) = Collector::start("planted").await else {
        return;
    };
    let otlp = |token: &str, interval: &str| {
        format!(
            "{PUBLISHER}\n[otlp]\nendpoint = 'http://{}'\ninterval = '{interval}'\n\
             headers = {{ Authorization = 'Bearer {token}' }}\nattributes = {{ team = 'shop' }}",
            collector.ports[0].address()
        )
    };
    let mut rouse = Rouse::start(&otlp("wrong", "50ms")).await;
    rouse.process.wait_for_stderr("it answered 401").await;

    // Its only push is the last one, so the collector lists each metric once.
    rouse.kill().await;
    rouse.configure(&otlp("planted", "1h"));
    rouse.restart().await;
    publish(&rouse, &["a", "b", "c"]).await;
    rouse.terminate().await.success();

    collector.tmux("send-keys Tab");
    let listed = ["rouse_events_stored_total Sum 1", "rouse_runs Gauge 3"];
    collector.wait_for_screen(&listed).await;
    collector.select("rouse_intake_accepted_total").await;
    let sum = [
        "int: 3 ",
        "source: app",
        "team: shop",
        "service.instance.id: ",
    ];
    collector.wait_for_screen(&sum).await;
    collector.select("rouse_log_events").await;
    let gauge = ["double: 3.000000", "The number of events in the log."];
    collector.wait_for_screen(&gauge).await;
}
