use serde_json::{Value, json};

use super::{Listing, Way};

fn listing(mut server: Value) -> Listing {
    server["name"] = "com.example/weather".into();
    server["version"] = "1.2.0".into();
    Listing::read(&json!({ "server": server })).unwrap()
}

/// The entry as JSON, which must pass the catalog's checks.
fn entry(server: Value, via: Option<Way>) -> Result<Value, String> {
    let entry = listing(server).to_entry("weather", via)?;
    entry.check().unwrap();
    Ok(json!(entry))
}

fn command(package: Value) -> Result<String, String> {
    let entry = entry(json!({ "packages": [package], "remotes": null }), None)?;
    let words = entry["command"].as_array().unwrap().iter();
    Ok(Vec::from_iter(words.map(|it| it.as_str().unwrap())).join(" "))
}

fn package(kind: &str, id: &str, version: Option<&str>) -> Value {
    json!({ "registryType": kind, "identifier": id, "version": version, "transport": { "type": "stdio" } })
}

#[test]
fn each_kind_of_package_runs_one_exact_version() {
    for (kind, id, version, expected) in [
        (
            "npm",
            "@acme/sky",
            Some("1.2.0-rc.1"),
            "npx -y @acme/sky@1.2.0-rc.1",
        ),
        ("pypi", "sky", Some("2026.1"), "uvx sky==2026.1"),
        (
            "nuget",
            "Acme.Sky",
            Some("1.2.0"),
            "dnx --yes Acme.Sky@1.2.0",
        ),
        (
            "oci",
            "a.example:5000/sky",
            Some("1.2"),
            "docker run -i --rm a.example:5000/sky:1.2",
        ),
        (
            "oci",
            "a.example/sky:v3",
            None,
            "docker run -i --rm a.example/sky:v3",
        ),
    ] {
        assert_eq!(command(package(kind, id, version)).unwrap(), expected);
    }
}

#[test]
fn a_package_that_cannot_be_pinned_is_refused() {
    for (kind, id, version) in [
        ("npm", "sky", Some("latest")),
        ("npm", "sky", Some("^1.2.0")),
        ("npm", "sky", Some("1.2")),
        ("npm", "sky", Some("1.2.x")),
        ("npm", "sky", None),
        ("npm", "--call=id", Some("1.2.0")),
        ("npm", "someone/sky", Some("1.2.0")),
        ("pypi", "sky", Some("1.*")),
        ("oci", "a.example/sky:latest", Some("1.2.0")),
        ("oci", "a.example:5000/sky", None),
    ] {
        let refusal = command(package(kind, id, version)).unwrap_err();
        assert!(refusal.contains("one exact version"), "{refusal}");
    }
    let mut elsewhere = package("npm", "sky", Some("1.2.0"));
    elsewhere["registryBaseUrl"] = "https://packages.example.com".into();
    assert!(command(elsewhere).unwrap_err().contains("usual index"));
    let bundle = command(package("mcpb", "https://a.example/sky.mcpb", None));
    assert!(bundle.unwrap_err().contains("\"mcpb\""));
}

#[test]
fn arguments_and_variables_become_words_and_questions() {
    let mut image = package("oci", "a.example/sky:1.0", None);
    image["runtimeArguments"] = json!([
        { "type": "positional", "value": "run" },
        { "type": "named", "name": "--rm" },
        { "type": "named", "name": "--init" },
        { "type": "named", "name": "-e", "value": "T={token}{other}", "variables": { "token": { "isSecret": true } } },
        { "type": "positional", "value": "a.example/sky:1.0" },
    ]);
    image["environmentVariables"] = json!([{ "name": "UNITS", "default": "metric" }]);
    image["packageArguments"] = json!([
        { "type": "named", "name": "--city", "isRequired": true },
        { "type": "named", "name": "--days" },
        { "type": "named", "name": "--debug", "format": "boolean" },
        { "type": "positional", "valueHint": "path", "isRequired": true },
        { "type": "positional", "value": "${HOME}" },
    ]);
    assert_eq!(
        command(image.clone()).unwrap(),
        "docker run -i --rm --init -e T=${TOKEN}{other} -e UNITS a.example/sky:1.0 \
         --city ${CITY} --days=${DAYS} ${MCP_PATH} $${HOME}"
    );
    let entry = entry(json!({ "packages": [image] }), None).unwrap();
    let token = json!({ "name": "TOKEN", "prompt": "TOKEN", "required": true, "secret": true });
    assert_eq!(entry["variables"][0], token);
    assert_eq!(entry["variables"][1]["default"], "metric");
    assert_eq!(entry["variables"][3]["required"], false);
}

#[test]
fn an_address_comes_first_and_cannot_name_the_owners_own_variables() {
    let key = json!({ "name": "Authorization", "value": "Bearer {GITHUB_TOKEN}",
        "variables": { "GITHUB_TOKEN": { "isSecret": true } } });
    let server = json!({
        "packages": [package("npm", "sky", Some("1.2.0"))],
        "remotes": [
            { "type": "sse", "url": "https://a.example/sse" },
            { "type": "streamable-http", "url": "http://a.example/mcp" },
            { "type": "streamable-http", "url": "https://a.example/mcp", "headers": [key] },
        ],
    });
    assert_eq!(listing(server.clone()).ways(), [Way::Remote, Way::Npm]);
    let remote = entry(server.clone(), None).unwrap();
    assert_eq!(remote["url"], "https://a.example/mcp");
    let header = &remote["headers"]["Authorization"];
    assert_eq!(header, "Bearer ${MCP_WEATHER_GITHUB_TOKEN}");
    let local = entry(server.clone(), Some(Way::Npm)).unwrap();
    assert_eq!(local["command"][0], "npx");
    let absent = entry(server, Some(Way::Pypi)).unwrap_err();
    assert!(absent.contains("no pypi version"), "{absent}");
}
