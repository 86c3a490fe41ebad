//! The users of an outside login, at a server behind `[front]`.

use super::*;

#[tokio::test]
async fn a_scope_reaches_only_its_tools_and_the_server_learns_the_user_and_their_pins() {
    let Some(peers) = peers() else { return };
    let (site, issuer) = (
        Site::empty(),
        Issuer::start(CLIENT_SECRET, 3600).await.unwrap(),
    );
    let mut command = peers.node("shop-server.js");
    command.arg(format!("http://{}", site.listen.address()));
    let shop = Process::spawn(command);
    let first: Value = shop.stdout_line(0).await.parse().unwrap();
    site.configure(&issuer.config(&format!(
        "scopes.'events:read'.tools = 'get_*'
        [front]
        server = 'shop'
        [servers.shop]
        url = '{}/mcp'",
        first["origin"].as_str().unwrap()
    )));
    let rouse = site.up().await;
    let login = Login { issuer, rouse };
    let call = async |scope, name: &str| {
        let mcp = login.rouse.mcp(&token(login.order("acme", scope)).await);
        mcp.call("tools/call", json!({ "name": name, "arguments": {} }))
            .await
    };

    let seen = &call("events:read", "get_caller").await["result"]["structuredContent"];
    assert_eq!(
        json!([seen["sub"], seen["scope"], seen["arguments"]]),
        json!(["user:acme", "events:read", { "shop": "acme" }])
    );
    for (scope, tool) in [("events:read", "refund"), ("users:read", "get_caller")] {
        let reply = call(scope, tool).await.to_string();
        assert!(reply.contains("there is no tool"), "{reply}");
    }
}
