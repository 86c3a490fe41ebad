//! Every configuration that a user is shown is taken by the binary and by the schema.

use std::fs;

use toml::{Table, Value};

use super::{blocks, pages, schema::assert_accepts};
use crate::{examples::files, harness::*};

/// A `toml` block may build on the earlier ones of its page. One that is no part of a `rouse.toml`
/// has a word after `toml`.
#[tokio::test]
#[cfg_attr(not(feature = "full"), ignore = "it needs `--features full`")]
async fn every_toml_block_loads_and_starts() {
    let mut count = 0;
    for (path, text) in pages() {
        let mut config = Table::new();
        for block in blocks(&text, "toml") {
            println!("{}:\n{block}", path.display());
            merge(&mut config, block.parse().unwrap());
            let site = load(&config.to_string()).await;

            let mut harmless = config.clone();
            keep_to_site(&mut harmless, &site);
            site.configure(&harmless.to_string());
            site.up().await.terminate().await.success();
            count += 1;
        }
    }
    assert!(count > 0);
}

#[tokio::test]
async fn every_catalog_entry_loads() {
    let mut count = 0;
    for (_, text) in pages() {
        for block in blocks(&text, "toml catalog-entry") {
            let site = Site::new("");
            site.write("catalog/documented.toml", block);
            let found = site.run(["connect", "catalog", "documented"]).await;
            assert!(found.success().contains("documented"), "{block}");
            count += 1;
        }
    }
    assert!(count > 0);
}

#[tokio::test]
#[cfg_attr(not(feature = "full"), ignore = "it needs `--features full`")]
async fn every_example_loads() {
    for path in files("examples", "toml") {
        if !path.ends_with("Cargo.toml") {
            println!("{}", path.display());
            load(&fs::read_to_string(path).unwrap()).await;
        }
    }
}

#[tokio::test]
async fn what_init_writes_loads_also_with_its_commented_keys() {
    let site = Site::empty();
    site.run(["init"]).await.success();
    let written = site.read("rouse.toml");
    load(&written).await;

    let mut whole = String::new();
    for line in written.lines() {
        let commented = line.strip_prefix("# ");
        let setting = commented.filter(|rest| rest.parse::<Table>().is_ok());
        whole += setting.unwrap_or(line);
        whole.push('\n');
    }
    assert!(whole.contains("\n[destinations.team]"), "{whole}");
    load(&whole).await;
}

/// Gives each variable a value that suits the end of its name. This contacts nothing.
async fn load(config: &str) -> Site {
    assert_accepts(config);
    let mut site = Site::new(config);
    for reference in config.split("${").skip(1) {
        let (name, _) = reference.split_once('}').unwrap();
        if !name.contains(":-") {
            let value: String = match name.rsplit('_').next() {
                _ if name == "DATABASE_URL" => format!("postgres://{}/shop", site.listen.address()),
                Some("URL" | "ENDPOINT") => format!("http://{}/v1", site.listen.address()),
                Some("WHSEC") => WEBHOOK_SECRET.into(),
                Some("KEYS") => site.run(["key", "generate"]).await.success().trim().into(),
                _ => format!("a-value-for-{name}"),
            };
            site = site.env(name, &value);
        }
    }
    let listed = site.run(["token", "list"]).await;
    let has_loaded = listed.code == 0 || listed.stderr.contains("with [appwrite] alone");
    assert!(has_loaded, "{listed:#?}");
    site
}

/// Adds or replaces each key and each named table, such as `[agents.triage]`.
fn merge(config: &mut Table, block: Table) {
    for (key, value) in block {
        match (config.get_mut(&key), value) {
            // The forms of `[tls]` exclude each other.
            (Some(Value::Table(earlier)), Value::Table(later)) if key != "tls" => {
                earlier.extend(later);
            }
            (_, value) => drop(config.insert(key, value)),
        }
    }
}

/// The docs name other people's hosts, programs and folders, which a test must leave alone.
fn keep_to_site(config: &mut Table, site: &Site) {
    config.remove("tls");
    // In place of a page's `rouse connect install github`.
    if config.contains_key("triggers") {
        merge(config, "[servers.github]".parse().unwrap());
    }
    let here = format!("http://{}", site.listen.address());
    let mut each = |section: &str, change: &dyn Fn(&mut Table)| {
        let tables = config.get_mut(section).and_then(Value::as_table_mut);
        for (_, table) in tables.into_iter().flatten() {
            change(table.as_table_mut().unwrap());
        }
    };
    each("servers", &|server| {
        *server = format!("url = '{here}/mcp'").parse().unwrap()
    });
    each("sources", &|source| {
        if source["kind"].as_str() == Some("appwrite") {
            source.insert("endpoint".into(), format!("{here}/v1").into());
        }
        if source["kind"].as_str() == Some("gitea") {
            source.insert("url".into(), (*here).into());
        } else if source["kind"].as_str() == Some("github") || source.contains_key("poll") {
            source.insert("api_url".into(), (*here).into());
        }
        let address = site.listen.address();
        let (key, value) = match source["kind"].as_str().unwrap() {
            "http" | "feed" => ("url", here.clone()),
            kind @ ("imap" | "nats" | "postgres") => ("url", format!("{kind}://{address}")),
            "kafka" => ("brokers", address.to_string()),
            "files" => ("path", "watched".into()),
            _ => return,
        };
        source.insert(key.into(), value.into());
        if source["kind"].as_str() == Some("imap") {
            source.remove("oauth");
            source.extend(toml::toml! { password = "unused" verified_by = "mx.example.net" });
        }
    });
    each("triggers", &|trigger| {
        if let Some(url) = trigger
            .get_mut("arguments")
            .and_then(|it| it.get_mut("url"))
        {
            *url = here.clone().into();
        }
    });
    each("agents", &|agent| *agent = toml::toml!(command = ["cat"]));
    each("destinations", &|place| match place["kind"].as_str() {
        // These stay what they are, since a trigger may pick a chat of theirs.
        Some("discord" | "telegram" | "ntfy") => drop(place.insert("url".into(), (*here).into())),
        _ => *place = toml::toml!(kind = "log"),
    });
    if let Some(Value::Table(appwrite)) = config.get_mut("appwrite") {
        appwrite.insert("endpoint".into(), format!("{here}/v1").into());
    }
    if let Some(otlp) = config.get_mut("otlp") {
        otlp["endpoint"] = here.clone().into();
    }
    if let Some(oauth) = config.get_mut("oauth") {
        if oauth["issuer"].as_str() != Some("builtin") {
            oauth["issuer"] = here.clone().into();
        }
        if let Some(Value::Table(introspection)) = oauth.get_mut("introspection") {
            introspection.remove("url");
        }
    }
    merge(
        config,
        format!("public_url = '{here}'\negress.allow_loopback = true")
            .parse()
            .unwrap(),
    );
}
