//! Log lines, on stderr.

use std::{
    env, fmt,
    io::{self, IsTerminal},
};

use tracing::{field::Field, level_filters::LevelFilter};
use tracing_subscriber::{
    field::MakeExt,
    filter::Targets,
    fmt::format::{Writer, debug_fn},
    prelude::*,
};

use crate::{exit::Usage, output::safe};

/// Starts logging at the level in `ROUSE_LOG`.
///
/// That is a level and not a filter, and `RUST_LOG` is ignored, because below `warn` libraries
/// such as rmcp log whole messages, secrets included.
pub(crate) fn start() -> anyhow::Result<()> {
    let level = match env::var("ROUSE_LOG").unwrap_or_default().trim() {
        "" => LevelFilter::INFO,
        level => level.parse().map_err(|_| {
            Usage::new("ROUSE_LOG must be one of off, error, warn, info, debug and trace")
        })?,
    };
    let debugging = level >= LevelFilter::DEBUG;
    // Their warnings are mostly about other people's bad requests, which Rouse counts itself.
    let libraries = if debugging {
        LevelFilter::WARN
    } else {
        LevelFilter::OFF
    };
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal() && env::var_os("NO_COLOR").is_none())
        .with_target(debugging)
        // Reporting that stderr is closed, on stderr, would panic.
        .log_internal_errors(false)
        .fmt_fields(debug_fn(write_field).delimited(" "));
    tracing_subscriber::registry()
        .with(
            Targets::new()
                .with_target("rouse", level)
                .with_default(libraries),
        )
        .with(lines)
        .try_init()?;
    Ok(())
}

/// Any field may hold outside text, which must not forge a line or command the terminal.
fn write_field(writer: &mut Writer<'_>, field: &Field, value: &dyn fmt::Debug) -> fmt::Result {
    let value = safe(&format!("{value:?}"));
    match field.name() {
        "message" => writer.write_str(&value),
        name => write!(writer, "{name}={value}"),
    }
}
