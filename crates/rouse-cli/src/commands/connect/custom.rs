//! The flags of `rouse connect install` that describe a server which is in no catalog.

use std::{collections::BTreeMap, env, path::Path};

use rouse_config::Duration;
use rouse_connect::{
    Values,
    catalog::{Entry, EntryOAuth, EntryTransport, Template, Variable},
    import::extract_secrets,
};
use url::Url;

use crate::exit::usage;

pub(super) const EXAMPLES: &str = "\
Examples:
  rouse connect install linear github
  rouse connect install com.example/weather@1.2.0 --as weather
  rouse connect install shop --url https://shop.example.com/mcp
  rouse connect install shop --url https://shop.example.com/mcp --header 'X-Key: ${SHOP_KEY}'
  rouse connect install notes --env NOTES_KEY -- npx -y notes-server

Each ${NAME} is a secret that you are asked for, so it stays out of your shell's history.";

#[derive(clap::Args)]
#[command(next_help_heading = "A server that is in no catalog")]
#[command(group = clap::ArgGroup::new("place").args(["url", "command"]))]
pub(super) struct Args {
    /// The address of a server on Streamable HTTP or HTTP+SSE
    #[arg(long)]
    url: Option<String>,
    /// A header to send. May be repeated
    #[arg(
        long,
        value_name = "NAME: VALUE",
        requires = "url",
        conflicts_with = "command"
    )]
    header: Vec<String>,
    /// Sign in even if the server answers without that. A 401 starts a sign-in anyway
    #[arg(long, requires = "url", conflicts_with = "command")]
    oauth: bool,
    /// Sign in as this client, which you registered by hand
    #[arg(long, value_name = "ID", requires = "url", conflicts_with = "command")]
    client_id: Option<String>,
    /// That client's secret, best given as '${NAME}'
    #[arg(long, value_name = "SECRET", requires = "client_id")]
    client_secret: Option<String>,
    /// That client's redirect address, like http://localhost:7413/callback
    #[arg(long, value_name = "URL", requires = "url", conflicts_with = "command")]
    redirect_uri: Option<Url>,
    /// A scope to ask for, in place of those that the server suggests. May be repeated
    #[arg(long, requires = "url", conflicts_with = "command")]
    scope: Vec<String>,
    /// Sign in as the client that this metadata document describes, if the issuer takes those
    #[arg(long, value_name = "URL", requires = "url", conflicts_with = "command")]
    client_metadata_url: Option<String>,
    /// Sign in at this issuer only
    #[arg(long, value_name = "URL", requires = "url", conflicts_with = "command")]
    issuer: Option<String>,
    /// Let the issuer be on a private network
    #[arg(long, requires = "url", conflicts_with = "command")]
    allow_private: bool,
    /// A variable for the command. With no value, it is a secret that you are asked for
    #[arg(
        long,
        value_name = "NAME[=VALUE]",
        requires = "command",
        conflicts_with = "url"
    )]
    env: Vec<String>,
    /// How long the server may take to start, or to answer anything but a tool call [default: 60s]
    #[arg(long, value_name = "DURATION", requires = "place")]
    timeout: Option<Duration>,
    /// How long one tool call may take [default: 5m]
    #[arg(long, value_name = "DURATION", requires = "place")]
    tool_timeout: Option<Duration>,
    /// The program and arguments of a server on stdio. No shell is involved
    #[arg(last = true)]
    command: Vec<String>,
}

impl Args {
    pub(super) fn is_given(&self) -> bool {
        self.url.is_some() || !self.command.is_empty()
    }

    /// Returns the entry, and the secrets that were typed into the flags.
    pub(super) fn into_entry(
        self,
        names: &[String],
        base_dir: &Path,
    ) -> anyhow::Result<(Entry, Values)> {
        let [name] = names else {
            let fault = "a URL or a command is for one server, so give one name";
            return Err(usage(fault));
        };
        let mut variables = Vec::new();
        let reach = match &self.url {
            Some(url) => self.http(url, &mut |text| template(text, &mut variables))?,
            None => self.stdio(base_dir, &mut |text| template(text, &mut variables)),
        };
        let mut entry = Entry {
            variables,
            timeout: self.timeout.map(Into::into),
            tool_timeout: self.tool_timeout.map(Into::into),
            ..Entry::new(&name.trim().to_lowercase(), reach)
        };
        let values = extract_secrets(&mut entry).into_iter().collect();
        Ok((entry, values))
    }

    fn http(
        &self,
        url: &str,
        read: &mut dyn FnMut(&str) -> Template,
    ) -> anyhow::Result<EntryTransport> {
        let mut headers = BTreeMap::new();
        for header in &self.header {
            let (name, value) = header.split_once(':').ok_or_else(|| {
                usage("--header takes a name, a colon and a value, like 'X-Key: ${KEY}'")
            })?;
            headers.insert(name.trim().to_owned(), read(value.trim()));
        }
        let oauth = EntryOAuth {
            client_id: self.client_id.as_deref().map(&mut *read),
            client_secret: self.client_secret.as_deref().map(&mut *read),
            scopes: self.scope.clone(),
            redirect_uri: self.redirect_uri.clone(),
            client_metadata_url: self.client_metadata_url.clone(),
            issuer: self.issuer.clone(),
            allow_private: self.allow_private,
        };
        Ok(EntryTransport::Http {
            url: read(url.trim()),
            headers,
            oauth: (self.oauth || oauth != EntryOAuth::default()).then_some(oauth),
        })
    }

    fn stdio(&self, base_dir: &Path, read: &mut dyn FnMut(&str) -> Template) -> EntryTransport {
        let env = self.env.iter().map(|item| match item.split_once('=') {
            Some((name, value)) => (name.to_owned(), read(value)),
            None => (item.clone(), read(&format!("${{{item}}}"))),
        });
        let env = env.collect();
        // The server starts in the configuration's folder, unless it names a file relative to here.
        let is_from_here =
            |word: &String| Path::new(word).is_relative() && Path::new(word).exists();
        let here = env::current_dir().ok();
        let here = here.filter(|here| here != base_dir && self.command.iter().any(is_from_here));
        EntryTransport::Stdio {
            command: self.command.iter().map(|word| read(word)).collect(),
            env,
            cwd: here.map(|here| Template::literal(&here.to_string_lossy())),
        }
    }
}

/// Declares each `${NAME}` in `text` as a secret. Any other use of `${` stays as it is.
fn template(text: &str, variables: &mut Vec<Variable>) -> Template {
    let template = text.parse().unwrap_or_else(|_| Template::literal(text));
    for name in template.variables() {
        if !variables.iter().any(|variable| variable.name == name) {
            variables.push(Variable {
                name: name.into(),
                prompt: name.into(),
                required: true,
                secret: true,
                default: None,
                verbatim: false,
            });
        }
    }
    template
}
