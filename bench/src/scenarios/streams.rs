//! The memory of push streams that get no events.

use std::net::Ipv4Addr;

use anyhow::Context;
use http::Version;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use rouse_protocol::method;
use rustix::process::{Resource, getrlimit};
use tokio::net::TcpSocket;

use super::{KIB, reading::open_stream};
use crate::{
    Options,
    client::Client,
    event,
    report::{Target, heading, judge},
    server::Site,
};

const STREAMS: usize = 50_000;
const ON_ONE_CONNECTION: usize = 1_000;
/// One address has too few ports for all connections.
const FROM_ONE_ADDRESS: usize = 10_000;
/// The open files that each process needs besides its streams.
const OTHER_FILES: usize = 500;

pub(super) async fn idle(options: &Options) -> anyhow::Result<()> {
    heading("Idle streams: KiB of resident memory for each");
    let wanted = options.size(STREAMS);
    let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) as usize;
    let connections = wanted.min(files.saturating_sub(OTHER_FILES).max(1));
    if connections < wanted {
        println!("  The limit of {files} open files allows only {connections} connections.");
    }
    for (version, count, on_each) in [
        (Version::HTTP_11, connections, 1),
        (Version::HTTP_2, wanted, ON_ONE_CONNECTION),
    ] {
        let each = memory_of_each(options, version, count, on_each).await?;
        let label = format!("{count} on {version:?}, {on_each} to a connection");
        judge(&label, each / KIB, Target::Under(12.0));
    }
    Ok(())
}

async fn memory_of_each(
    options: &Options,
    version: Version,
    count: usize,
    on_each_connection: usize,
) -> anyhow::Result<f64> {
    let site = Site::new(options, "")?;
    let server = site.up().await?;
    let (before, mut streams) = (server.usage()?.0, Vec::new());
    for connection in 0..count.div_ceil(on_each_connection) {
        let source = Ipv4Addr::new(127, 0, 0, 1 + (connection / FROM_ONE_ADDRESS) as u8);
        let socket = TcpSocket::new_v4()?;
        socket.bind((source, 0).into())?;
        let mut client = Client::over(socket.connect(server.address).await?, version).await?;
        for _ in 0..on_each_connection.min(count - streams.len()) {
            streams.push(open_stream(&mut client).await?);
        }
    }
    let added = server.usage()?.0 - before;

    // The figure counts only if every stream is still served.
    let mut publisher = Client::connect(server.address).await?;
    publisher.publish(event::body(0, options.ids)).await?;
    for stream in &mut streams {
        wait_for_event(stream).await?;
    }
    server.stop().await?;
    Ok(added / count as f64)
}

async fn wait_for_event(stream: &mut Incoming) -> anyhow::Result<()> {
    let mut text = Vec::new();
    while memchr::memmem::find(&text, method::EVENT.as_bytes()).is_none() {
        let frame = stream.frame().await.context("a stream ended")??;
        text.extend(frame.into_data().unwrap_or_default());
    }
    Ok(())
}
