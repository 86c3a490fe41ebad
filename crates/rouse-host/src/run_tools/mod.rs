//! A run's tools: an MCP endpoint of its own on loopback, holding only what its trigger allows.
//!
//! The runner takes a [`Lease`] for each attempt. The tools are fixed at that moment, and every
//! call goes through Rouse, so the agent never holds a server's credentials.

mod endpoint;
mod grant;
mod offer;

use std::{collections::BTreeSet, io, net::Ipv4Addr, sync::Arc};

use rouse_connect::{Pool, ToolPattern};
use tokio::net::TcpListener;
use tokio_util::sync::{CancellationToken, DropGuard};

use self::grant::Grant;
use crate::{config::Limits, ids, journal::Journal};

/// Gives runs their tools. Clones share the pool.
#[derive(Clone)]
pub(crate) struct RunTools {
    pool: Pool,
    journal: Journal,
    max_calls: u64,
    max_request: usize,
}

/// Where a run finds its tools. Dropping it ends the credential, the endpoint and any open call.
pub(crate) struct Lease {
    url: String,
    token: String,
    _end: DropGuard,
}

/// No fault of the run's: it should wait, rather than start without its tools.
#[derive(Debug, thiserror::Error)]
pub(crate) enum LeaseError {
    #[error("the run's tools cannot be listed: {0}")]
    Server(#[from] rouse_connect::Error),
    #[error("cannot listen on loopback for the run's tool calls: {0}")]
    Listen(#[from] io::Error),
}

impl RunTools {
    pub(crate) fn new(pool: Pool, journal: Journal, limits: &Limits) -> Self {
        Self {
            pool,
            journal,
            max_calls: limits.tool_calls,
            max_request: limits.tool_request.try_into().unwrap_or(usize::MAX),
        }
    }

    /// Starts the servers that `patterns` name, if need be. With no patterns there is no endpoint.
    pub(crate) async fn lease(
        &self,
        run_id: &str,
        patterns: &BTreeSet<ToolPattern>,
    ) -> Result<Option<Lease>, LeaseError> {
        if patterns.is_empty() {
            return Ok(None);
        }
        let offers = offer::gather(&self.pool, patterns).await?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let url = format!("http://{}{}", listener.local_addr()?, endpoint::PATH);
        let (token, ended) = (ids::new_run_token(), CancellationToken::new());
        let grant = Grant::new(self.clone(), run_id, offers, &token, ended.clone());
        tokio::spawn(endpoint::serve(listener, Arc::new(grant)));
        Ok(Some(Lease {
            url,
            token,
            _end: ended.drop_guard(),
        }))
    }
}

impl Lease {
    pub(crate) fn url(&self) -> &str {
        &self.url
    }

    pub(crate) fn token(&self) -> &str {
        &self.token
    }
}
