//! One version of a server, as its `server.json` describes it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Value, json};
use serde_with::{DefaultOnNull, serde_as};

/// Short names that would say nothing about a server.
const GENERIC_NAMES: [&str; 4] = ["", "mcp", "server", "mcp-server"];

/// A server in the Registry.
#[derive(Debug)]
pub struct Listing {
    pub server: ServerJson,
    pub is_deprecated: bool,
}

/// A way to reach a listed server, in the order of preference.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Deserialize,
    Serialize,
    strum::Display,
    strum::EnumString,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Way {
    Remote,
    Npm,
    Pypi,
    Oci,
    Nuget,
}

/// The parts of `server.json` that Rouse reads. The Registry writes an empty list as null.
#[serde_as]
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ServerJson {
    pub name: String,
    pub description: String,
    pub version: String,
    pub(super) website_url: Option<String>,
    pub(super) repository: Value,
    #[serde_as(as = "DefaultOnNull")]
    pub(super) remotes: Vec<Remote>,
    #[serde_as(as = "DefaultOnNull")]
    pub(super) packages: Vec<Package>,
}

#[serde_as]
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Remote {
    pub(super) r#type: String,
    pub(super) url: String,
    #[serde_as(as = "DefaultOnNull")]
    pub(super) headers: Vec<Input>,
    #[serde_as(as = "DefaultOnNull")]
    pub(super) variables: BTreeMap<String, Input>,
}

#[serde_as]
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Package {
    pub(super) registry_type: String,
    pub(super) registry_base_url: Option<String>,
    pub(super) identifier: String,
    pub(super) version: Option<String>,
    pub(super) transport: Value,
    #[serde_as(as = "DefaultOnNull")]
    pub(super) runtime_arguments: Vec<Input>,
    #[serde_as(as = "DefaultOnNull")]
    pub(super) package_arguments: Vec<Input>,
    #[serde_as(as = "DefaultOnNull")]
    pub(super) environment_variables: Vec<Input>,
}

/// An argument, a header, an environment variable, or a `{variable}` in the value of one.
#[serde_as]
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Input {
    pub(super) name: Option<String>,
    pub(super) r#type: Option<String>,
    pub(super) description: Option<String>,
    pub(super) is_required: bool,
    pub(super) is_secret: bool,
    pub(super) format: Option<String>,
    /// The owner is not asked for an input that has this.
    pub(super) value: Option<String>,
    pub(super) value_hint: Option<String>,
    pub(super) default: Option<String>,
    #[serde_as(as = "DefaultOnNull")]
    pub(super) choices: Vec<String>,
    #[serde_as(as = "DefaultOnNull")]
    pub(super) variables: BTreeMap<String, Input>,
}

impl Listing {
    /// Reads an item of the API. The error completes a sentence that starts with its name.
    pub(super) fn read(item: &Value) -> Result<Self, String> {
        let server = ServerJson::deserialize(&item["server"]);
        let server = server.map_err(|error| format!("has a malformed listing ({error})"))?;
        let status = &item["_meta"]["io.modelcontextprotocol.registry/official"]["status"];
        match status.as_str() {
            Some("deleted") => {
                Err("was taken off the list, as is done with harmful servers".into())
            }
            _ if !server.name.contains('/') => Err("has a listing without a name".into()),
            status => Ok(Self {
                server,
                is_deprecated: status == Some("deprecated"),
            }),
        }
    }

    /// The last part of its name, or of its namespace if that says more.
    pub(crate) fn short_name(&self) -> String {
        let name = self.server.name.to_lowercase();
        let (namespace, last) = name.split_once('/').unwrap_or_default();
        match GENERIC_NAMES.contains(&last) {
            true => namespace.rsplit('.').next().unwrap_or_default().into(),
            false => last.into(),
        }
    }
}

impl Serialize for Listing {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let shown = json!({
            "name": self.server.name,
            "version": self.server.version,
            "description": self.server.description,
            "deprecated": self.is_deprecated,
            "via": self.ways(),
        });
        shown.serialize(serializer)
    }
}
