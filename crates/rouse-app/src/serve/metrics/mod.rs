//! Every crate's counters, and gauges from the store: at `/metrics` for Prometheus, and by OTLP.

mod gauges;
mod otlp;

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use axum::{Router, http::header::CONTENT_TYPE, routing::get};
use metrics::{describe_counter, describe_gauge};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use metrics_util::layers::FanoutBuilder;
use tokio_util::task::AbortOnDropHandle;

use self::{gauges::Gauges, otlp::Exporter};
use crate::{App, config::Config};

const TIMEOUT_AT_STOP: Duration = Duration::from_secs(2);

/// Each metric's name and help text. A test fails if the code has a name that is not here.
fn help() -> impl Iterator<Item = (&'static str, &'static str)> {
    include_str!("help.txt")
        .lines()
        .filter_map(|line| line.split_once(' '))
}

/// The process's recorder of metrics.
pub(super) struct Metrics {
    page: PrometheusHandle,
    gauges: Arc<Gauges>,
    export: Option<(Arc<Exporter>, AbortOnDropHandle<()>)>,
}

impl Metrics {
    /// Starts recording, so call it before anything counts.
    pub(super) fn start(config: &Config) -> anyhow::Result<Self> {
        let recorder = PrometheusBuilder::new().build_recorder();
        let (page, gauges) = (recorder.handle(), Arc::new(Gauges::default()));
        let export = |otlp| Exporter::new(otlp, Arc::clone(&gauges));
        let exporter = config.otlp.clone().map(export).transpose();
        let exporter = exporter.context("cannot start the OTLP export")?;
        let installed = match &exporter {
            None => metrics::set_global_recorder(recorder).ok(),
            Some(exporter) => {
                let both = FanoutBuilder::default().add_recorder(recorder);
                metrics::set_global_recorder(both.add_recorder(Arc::clone(exporter)).build()).ok()
            }
        };
        installed.context("cannot start the counters")?;
        for (name, text) in help() {
            match name.ends_with("_total") {
                true => describe_counter!(name, text),
                false => describe_gauge!(name, text),
            }
        }
        let export = exporter.map(|exporter| {
            let pushes = tokio::spawn(Arc::clone(&exporter).run());
            (exporter, AbortOnDropHandle::new(pushes))
        });
        Ok(Self {
            page,
            gauges,
            export,
        })
    }

    pub(super) fn read_gauges_from(&self, app: App) {
        let _ = self.gauges.app.set(app);
    }

    pub(super) fn router(&self) -> Router {
        let (page, gauges) = (self.page.clone(), Arc::clone(&self.gauges));
        let render = async move || {
            gauges.refresh().await;
            ([(CONTENT_TYPE, "text/plain; version=0.0.4")], page.render())
        };
        Router::new().route("/metrics", get(render))
    }

    /// Pushes what was counted since the last time.
    pub(super) async fn finish(self) {
        if let Some((exporter, pushes)) = self.export {
            drop(pushes);
            let _ = tokio::time::timeout(TIMEOUT_AT_STOP, exporter.push()).await;
        }
    }
}
