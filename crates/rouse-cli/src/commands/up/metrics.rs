//! `/metrics`: every crate's counters, in Prometheus's text format.

use anyhow::Context;
use axum::{Router, http::header::CONTENT_TYPE, routing::get};
use metrics_exporter_prometheus::PrometheusBuilder;

/// Starts recording, so call it before anything counts.
pub(super) fn start() -> anyhow::Result<Router> {
    let recorded = PrometheusBuilder::new()
        .install_recorder()
        .context("cannot start the counters")?;
    let render = async move || {
        (
            [(CONTENT_TYPE, "text/plain; version=0.0.4")],
            recorded.render(),
        )
    };
    Ok(Router::new().route("/metrics", get(render)))
}
