//! The MCP Registry, against a mock that follows the description of its API, version 0.1.

use std::{collections::HashMap, os::unix::fs::PermissionsExt, sync::Arc};

use axum::{
    Json, Router,
    extract::{Path, Query, State},
    http::StatusCode,
    routing::get,
};
use serde_json::{Value, json};

use super::{assert_has, listed, serve};
use crate::harness::*;

/// Each version of each server, oldest first.
type Items = State<Arc<Vec<Value>>>;

fn item(server: Value, status: &str) -> Value {
    let official = json!({ "io.modelcontextprotocol.registry/official": { "status": status } });
    json!({ "server": server, "_meta": official })
}

fn package(name: &str, version: &str, status: &str) -> Value {
    let package = json!({
        "registryType": "npm",
        "identifier": "@example/notes",
        "version": version,
        "transport": { "type": "stdio" },
        "packageArguments": [{ "type": "named", "name": "--stdio", "format": "boolean", "isRequired": true }],
        "environmentVariables": [{ "name": "NOTES_KEY", "isRequired": true, "isSecret": true }],
    });
    let server = json!({ "name": name, "version": version, "description": "Keeps notes.\u{1b}[2J", "packages": [package] });
    item(server, status)
}

/// It has one server on each page, so that a search must follow the cursor.
async fn search(State(items): Items, Query(query): Query<HashMap<String, String>>) -> Json<Value> {
    assert_eq!(query["version"], "latest");
    let name = |item: &Value| item["server"]["name"].as_str().unwrap().to_owned();
    let latest = std::collections::BTreeMap::from_iter(items.iter().map(|it| (name(it), it)));
    let after = query.get("cursor").cloned().unwrap_or_default();
    let next = latest
        .iter()
        .find(|(name, _)| **name > after && name.contains(&query["search"]));
    let page = Vec::from_iter(next.map(|it| it.1));
    Json(json!({ "servers": page, "metadata": { "nextCursor": next.map(|it| it.0) } }))
}

async fn one(
    State(items): Items,
    Path((name, version)): Path<(String, String)>,
) -> Result<Json<Value>, StatusCode> {
    let fits = |it: &&Value| {
        it["server"]["name"] == name && (version == "latest" || it["server"]["version"] == version)
    };
    items
        .iter()
        .rfind(fits)
        .cloned()
        .map(Json)
        .ok_or(StatusCode::NOT_FOUND)
}

async fn site_with_registry() -> Site {
    let own = std::fs::read_to_string(repository("server.json")).unwrap();
    let items = vec![
        package("com.example/notes", "1.0.0", "active"),
        package("com.example/notes", "1.1.0", "active"),
        package("org.example/notes", "2.0.0", "deprecated"),
        package("org.example/bad-notes", "1.0.0", "deleted"),
        package("org.example/github", "1.0.0", "active"),
        json!({ "server": { "name": "net.example/notes", "packages": 7 } }),
        item(own.parse().unwrap(), "active"),
    ];
    let routes = Router::new()
        .route("/v0.1/servers", get(search))
        .route("/v0.1/servers/{name}/versions/{version}", get(one));
    let origin = serve(routes.with_state(Arc::new(items))).await;
    Site::new(&format!("connections.registry = '{origin}'"))
}

#[tokio::test]
async fn a_search_lists_the_latest_versions_and_nothing_that_was_taken_down() {
    let site = site_with_registry().await;
    let found = listed(&site, "connect search notes keeps").await;
    let found = Vec::from_iter(
        found
            .iter()
            .map(|it| json!([it["name"], it["version"], it["via"]])),
    );
    let expected = json!([
        ["com.example/notes", "1.1.0", ["npm"]],
        ["org.example/notes", "2.0.0", ["npm"]]
    ]);
    assert_eq!(json!(found), expected);
    let table = site.run(["connect", "search", "notes"]).await.success();
    assert!(
        table.contains("(deprecated) Keeps") && !table.contains('\u{1b}'),
        "{table}"
    );
    let first = site
        .run(["connect", "search", "notes", "--limit", "1"])
        .await;
    assert_has(first.stderr, "There may be more");

    let closed = Port::reserve();
    site.configure(&format!(
        "connections.registry = 'http://{}'",
        closed.address()
    ));
    assert_has(
        site.run(["connect", "search", "a"]).await.failure(1),
        "connections.registry",
    );
}

#[tokio::test]
async fn an_install_pins_the_version_shows_the_command_and_takes_no_other_servers_name() {
    let Some(peers) = peers() else { return };
    let site = site_with_registry().await;
    // This takes the place of npx, which would download the package.
    let node = peers.node("tool-server.js");
    let (program, script) = (node.get_program(), node.get_args().next().unwrap());
    site.write(
        "bin/npx",
        format!(
            "#!/bin/sh\necho \"$@ $NOTES_KEY\" > ran.txt\nexec {program:?} {script:?} \"$3\"\n"
        ),
    );
    std::fs::set_permissions(site.path("bin/npx"), PermissionsExt::from_mode(0o755)).unwrap();
    let folder = site.path("bin");
    let site = site
        .env("PATH", folder.to_str().unwrap())
        .env("NOTES_KEY", "key-0123456789");
    let install = async |words: &str| {
        site.run(format!("connect install {words}").split(' '))
            .await
    };

    assert_has(
        install("com.example/notes").await.failure(2),
        "npx -y @example/notes@1.1.0 --stdio",
    );
    assert_eq!(site.read("ran.txt"), "");
    for (name, version) in [
        ("com.example/notes@1.0.0", "1.0.0"),
        ("com.example/notes", "1.1.0"),
    ] {
        install(&format!("{name} --yes")).await.success();
        assert_eq!(
            site.read("ran.txt"),
            format!("-y @example/notes@{version} --stdio key-0123456789\n")
        );
    }
    for (words, reason) in [
        ("org.example/notes --yes", "--as NAME"),
        ("org.example/github --yes", "--as NAME"),
        ("org.example/bad-notes --yes", "taken off the list"),
        ("com.example/notes@9.9.9 --yes", "is not listed"),
        ("com.example/notes --via oci --yes", "no oci version"),
    ] {
        assert_has(install(words).await.failure(2), reason);
    }
    assert_has(
        install("org.example/notes --as older --yes").await.stderr,
        "has deprecated it",
    );
    let names = Vec::from_iter(
        listed(&site, "connect list")
            .await
            .iter()
            .map(|it| it["name"].clone()),
    );
    assert_eq!(names, ["notes", "older"]);
}

#[tokio::test]
async fn rouses_own_listing_has_its_version_and_can_be_installed() {
    let site = site_with_registry()
        .await
        .env("MCP_ROUSE_HOST", "events.example");
    let [own] = listed(&site, "connect search rouse")
        .await
        .try_into()
        .unwrap();
    assert_eq!(own["version"], env!("CARGO_PKG_VERSION"));
    assert!(own["description"].as_str().unwrap().len() <= 100);
    // Without a terminal or --yes, the card is shown and nothing is contacted.
    let card = site
        .run(["connect", "install", own["name"].as_str().unwrap()])
        .await;
    assert_has(card.failure(2), "https://events.example/mcp");
}
