use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, ListToolsResult,
    PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};
use rouse_client::{Connection, ErrorKind, JsonObject};
use serde_json::json;
use tokio::sync::Mutex;

use crate::support::*;

/// Like many real servers, it does one thing at a time.
#[derive(Clone, Default)]
struct Tools {
    turn: Arc<Mutex<()>>,
    calls: Arc<AtomicUsize>,
}

impl ServerHandler for Tools {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
    }

    async fn list_tools(
        &self,
        page: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let _turn = self.turn.lock().await;
        let name = page.and_then(|page| page.cursor).unwrap_or("slow".into());
        let tool = Tool::new(name.clone(), "", JsonObject::new());
        let mut page = ListToolsResult::with_all_items(vec![tool]);
        page.next_cursor = (name == "slow").then(|| "later".into());
        Ok(page)
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let _turn = self.turn.lock().await;
        self.calls.fetch_add(1, Ordering::Relaxed);
        let mut more = json!({ "resultType": "input_required", "requestState": "half done" });
        let text = match (&*call.name, call.request_state) {
            ("slow", _) => {
                tokio::time::sleep(Duration::from_secs(30)).await;
                "at last".into()
            }
            (_, Some(state)) => state,
            (name, None) => {
                if name == "ask" {
                    more["inputRequests"] = json!({ "where": { "method": "roots/list" } });
                }
                return Ok(CallToolResponse::InputRequired(
                    serde_json::from_value(more).unwrap(),
                ));
            }
        };
        Ok(CallToolResult::success(vec![ContentBlock::text(text)]).into())
    }
}

#[tokio::test]
async fn tools_are_listed_over_every_page_and_only_where_they_are_advertised() {
    let tools = Connection::in_process(Tools::default())
        .list_tools()
        .await
        .unwrap();
    assert_eq!(
        Vec::from_iter(tools.iter().map(|tool| &tool["name"])),
        ["slow", "later"]
    );

    let events_only = Server::offering(ALL_MODES).in_process();
    assert!(events_only.list_tools().await.unwrap().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_call_goes_on_with_the_servers_state_but_answers_no_question() {
    let connection = Connection::in_process(Tools::default());
    let result = connection.call_tool("later", JsonObject::new()).await;
    assert_eq!(result.unwrap()["content"][0]["text"], "half done");

    let error = connection
        .call_tool("ask", JsonObject::new())
        .await
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported, "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_server_that_is_too_busy_with_a_call_to_list_is_left_to_finish_it() {
    let server = Tools::default();
    let connection = Connection::in_process(server.clone());
    let hasty = connection.clone().with_timeout(Duration::from_secs(1));
    let list = async {
        tokio::time::sleep(Duration::from_secs(1)).await;
        hasty.list_tools().await
    };
    let (called, listed) = tokio::join!(connection.call_tool("slow", JsonObject::new()), list);
    assert!(listed.unwrap_err().is_timeout());
    assert_eq!(called.unwrap()["content"][0]["text"], "at last");
    assert_eq!(server.calls.load(Ordering::Relaxed), 1);
}
