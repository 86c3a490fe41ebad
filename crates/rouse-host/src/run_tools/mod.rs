//! A run's tools: an MCP endpoint of its own on loopback, holding only what its trigger allows.
//!
//! The runner opens a [`RunToolEndpoint`] for each attempt. The tools are fixed at that moment, and
//! every call goes through Rouse, so the agent never holds a server's credentials.

mod access;
mod approved;
mod asking;
pub(crate) mod call_log;
mod endpoint;
mod selection;
mod shorten;

use std::{collections::BTreeSet, io, net::Ipv4Addr, sync::Arc};

use rouse_agents::ToolAccess;
use rouse_connect::{Pool, ToolPattern};
use tokio::net::TcpListener;
use tokio_util::sync::DropGuard;

use self::access::RunToolAccess;
pub(crate) use self::{asking::Asking, call_log::NewCall, shorten::without_middle};
pub use self::{
    call_log::{CallState, ToolCall},
    endpoint::{described, for_revision},
    selection::{OfferedTool, OfferedTools, name_for, name_prefix},
};
use crate::{db::HostStore, limits::Limits};

/// Gives runs their tools. Clones share the pool.
#[derive(Clone)]
pub(crate) struct RunTools {
    pub(crate) pool: Pool,
    pub(crate) db: HostStore,
    pub(crate) limits: Limits,
    /// If this is false, a call that would write is only logged.
    pub(crate) makes_writes: bool,
    /// Set for a run that has a case. Only such a run gets the tools in `ask`.
    pub(crate) asking: Option<Asking>,
}

/// Where a run finds its tools. Dropping it ends the credential, the endpoint and any open call.
pub(crate) struct RunToolEndpoint {
    pub(crate) access: ToolAccess,
    _end: DropGuard,
}

/// Why a run's tools are unavailable. The run should wait, rather than start without them.
#[derive(Debug, thiserror::Error)]
pub(crate) enum RunToolsError {
    #[error("the run's tools cannot be listed: {0}")]
    Server(#[from] rouse_connect::PoolError),
    #[error("cannot listen on loopback for the run's tool calls: {0}")]
    Listen(#[from] io::Error),
}

impl RunTools {
    /// Starts the servers that `patterns` name, if need be. With no patterns there is no endpoint.
    /// A result with more than `longest_result` bytes of text is shortened.
    pub(crate) async fn open(
        &self,
        run_id: &str,
        patterns: &BTreeSet<ToolPattern>,
        longest_result: Option<usize>,
    ) -> Result<Option<RunToolEndpoint>, RunToolsError> {
        let asked = self.asking.iter().flat_map(|it| &it.agreement.terms.ask);
        let patterns = &BTreeSet::from_iter(patterns.iter().chain(asked).cloned());
        if patterns.is_empty() {
            return Ok(None);
        }
        let offers = selection::gather(&self.pool, patterns).await?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let url = format!("http://{}{}", listener.local_addr()?, endpoint::PATH);
        let token = format!("rouse_run_{}", rouse_ids::random_hex::<32>());
        let access = RunToolAccess::new(self.clone(), run_id, offers, longest_result, &token);
        let _end = access.ended.clone().drop_guard();
        tokio::spawn(endpoint::serve(listener, Arc::new(access)));
        let access = ToolAccess { url, token };
        Ok(Some(RunToolEndpoint { access, _end }))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

    use rmcp::{ErrorData, RoleServer, ServerHandler, model::*, service::RequestContext};
    use rouse_client::{Connection, Http};

    use super::*;

    /// Has one tool, and notes whether it was called.
    #[derive(Clone, Default)]
    struct Tripwire(Arc<AtomicBool>);

    impl ServerHandler for Tripwire {
        fn get_info(&self) -> ServerConfig {
            ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
        }

        async fn list_tools(
            &self,
            _: Option<PaginatedRequestParams>,
            _: RequestContext<RoleServer>,
        ) -> Result<ListToolsResult, ErrorData> {
            let tool = Tool::new("trip", "", JsonObject::new());
            Ok(ListToolsResult::with_all_items(vec![tool]))
        }

        async fn call_tool(
            &self,
            _: CallToolRequestParams,
            _: RequestContext<RoleServer>,
        ) -> Result<CallToolResponse, ErrorData> {
            self.0.store(true, Relaxed);
            Ok(CallToolResult::default().into())
        }
    }

    #[tokio::test]
    async fn a_call_that_cannot_be_logged_is_not_made() {
        let folder = tempfile::tempdir().unwrap();
        let store = crate::db::scratch_store(folder.path().join("rouse.db"))
            .await
            .unwrap();
        let db = HostStore::open(store, rouse_store::now_millis)
            .await
            .unwrap();
        let (pool, server) = (Pool::new(folder.path().into()), Tripwire::default());
        pool.set_local(Connection::in_process(server.clone()));

        // The store refuses a call of a run that it does not have.
        let tools = RunTools {
            pool,
            db,
            limits: Limits::default(),
            makes_writes: true,
            asking: None,
        };
        let patterns = ["local/*".parse().unwrap()].into();
        let opened = tools
            .open("run_absent", &patterns, None)
            .await
            .unwrap()
            .unwrap();
        let http = Http::new(opened.access.url.parse().unwrap()).bearer(&opened.access.token);
        let endpoint = Connection::http(http).unwrap();

        let listed = endpoint.list_tools().await.unwrap();
        assert_eq!(listed[0]["inputSchema"]["type"], "object");
        let result = endpoint.call_tool("local_trip", JsonObject::new()).await;
        assert!(result.unwrap()["content"].to_string().contains("not made"));
        assert!(!server.0.load(Relaxed));
    }
}
