//! Converts one server to an entry. The clients' keys rarely clash, so all are read in any file.

use std::{collections::BTreeMap, path::Path, time::Duration};

use rouse_config::{EnvFile, is_variable_name};
use serde_json::Value;
use url::Url;

use super::{
    ClientKind, ConvertedServer, Scope, extract_secrets, fields::Fields, references::References,
};
use crate::{
    catalog::{Entry, EntryOAuth, EntryTransport, Template},
    pool::{ToolSettings, is_set_by_client},
};

const SECOND: Duration = Duration::from_secs(1);
const MILLISECOND: Duration = Duration::from_millis(1);

pub(super) const SWITCHED_OFF: &str = "it is switched off in this file";

struct Conversion<'a> {
    scope: &'a Scope<'a>,
    fields: Fields,
    references: References<'a>,
    notes: Vec<String>,
    left_out: Vec<String>,
    /// Notes on the owner's own variables that the server would get a copy of.
    copied: Vec<String>,
}

/// The error is why the server is left out.
pub(super) fn convert(
    name: &str,
    keys: &Value,
    scope: &Scope<'_>,
) -> Result<ConvertedServer, String> {
    let conversion = Conversion {
        scope,
        fields: Fields::of(keys).ok_or("it has no `command` and no `url`")?,
        references: References::new(scope),
        notes: Vec::new(),
        left_out: Vec::new(),
        copied: Vec::new(),
    };
    conversion.finish(name)
}

impl Conversion<'_> {
    fn finish(mut self, name: &str) -> Result<ConvertedServer, String> {
        let mut entry = Entry::new(name, self.transport()?);
        entry.description = self.fields.text(&["description"])?.unwrap_or_default();
        entry.tools = self.tools()?;
        entry.events = self.fields.flag(&["events"])?.unwrap_or(true);
        (entry.timeout, entry.tool_timeout) = self.timeouts()?;
        let is_off = self.fields.flag(&["enabled"])? == Some(false);
        if self.fields.flag(&["disabled"])? == Some(true) || is_off {
            self.notes.push(SWITCHED_OFF.into());
        }
        if self.fields.flag(&["sandboxEnabled"])? == Some(true) {
            (self.notes).push("it ran in a sandbox, and Rouse has none".into());
        }

        let mut values = self.references.values;
        let from_environment = self.references.from_environment;
        entry.variables = self.references.variables;
        values.extend(extract_secrets(&mut entry));
        entry.check().map_err(|problem| problem.to_string())?;

        if !from_environment.is_empty() {
            let names = Vec::from_iter(from_environment).join(", ");
            (self.copied).push(format!("it gets a copy of your own variables: {names}"));
        }
        // The card shows this again when the owner enables the server.
        entry.instructions = Some(self.copied.join("\n")).filter(|it| !it.is_empty());
        self.notes.append(&mut self.copied);
        self.left_out.extend(self.fields.rest(""));
        if !self.left_out.is_empty() {
            let keys = self.left_out.join(", ");
            (self.notes).push(format!("left out, as Rouse has no such setting: {keys}"));
        }
        Ok(ConvertedServer {
            entry,
            values,
            notes: self.notes,
        })
    }

    fn transport(&mut self) -> Result<EntryTransport, String> {
        let kind = self.fields.text(&["type", "transport", "transportType"])?;
        let kind = kind.map(|kind| kind.to_lowercase().replace(['-', '_'], ""));
        let url = self.fields.text(&["httpUrl", "url", "serverUrl"])?;
        let command = match self.fields.peek("command") {
            Some(Value::Array(_)) => self.fields.list(&["command"])?,
            _ => self.fields.text(&["command"])?.map(split_command),
        };
        match (kind.as_deref(), url, command) {
            (_, None, None) => Err("it has no `command` and no `url`".into()),
            (None, Some(_), Some(_)) => Err("it has both a `command` and a `url`".into()),
            (None | Some("stdio" | "local"), _, Some(command)) => self.stdio(command),
            // A connection finds out by itself which of the two HTTP transports a server has.
            (None | Some("http" | "streamablehttp" | "remote" | "sse"), Some(url), _) => {
                self.http(&url)
            }
            _ => {
                Err("its `type` must be stdio with a `command`, or http or sse with a `url`".into())
            }
        }
    }

    fn stdio(&mut self, mut words: Vec<String>) -> Result<EntryTransport, String> {
        words.extend(self.fields.list(&["args"])?.unwrap_or_default());
        if let [shell, flag, _, ..] = &words[..]
            && ["cmd", "cmd.exe"].contains(&shell.to_lowercase().as_str())
            && flag.eq_ignore_ascii_case("/c")
        {
            let inner = split_command(words[2].clone());
            words.splice(..3, inner);
            (self.notes).push("`cmd /c` is left out, as only Windows needs it".into());
        }
        let program = words.first().map_or("", String::as_str);
        if Path::new(program).ends_with("rouse") && words.iter().any(|word| word == "mcp") {
            return Err("it is Rouse itself".into());
        }
        let is_on_drive = |word: &&String| matches!(word.as_bytes(), [drive, b':', b'\\' | b'/' | 0..0x20, ..] if drive.is_ascii_alphabetic());
        let mut on_drives = words.iter().filter(is_on_drive).peekable();
        if on_drives.peek().is_some() {
            (self.notes).push("it has a Windows path, which is kept as it is".into());
        }
        if on_drives.any(|word| word.contains(char::is_control)) {
            return Err(
                r"a Windows path in it has a `\n`, `\t` or the like; write each backslash twice"
                    .into(),
            );
        }

        let env = self.env()?;
        let convert = |word: &String| self.references.convert_argument(word, &env);
        let command = words.iter().map(convert).collect::<Result<_, _>>()?;
        let workspace = self.scope.workspace.as_deref();
        let cwd = match self.fields.text(&["cwd"])? {
            Some(cwd) if cwd.starts_with(['$', '%', '~']) => Some(self.references.convert(&cwd)?),
            Some(cwd) => {
                let cwd = workspace.map_or(cwd.clone().into(), |folder| folder.join(&cwd));
                Some(self.references.convert(&cwd.to_string_lossy())?)
            }
            None => workspace.map(|folder| Template::literal(&folder.to_string_lossy())),
        };
        let is_relative = |word: &String| word.starts_with("./") || word.starts_with("../");
        if cwd.is_none() && words.iter().any(is_relative) {
            self.notes.push(
                "its relative paths start beside Rouse's configuration; --workspace names another \
                 folder"
                    .into(),
            );
        }
        Ok(EntryTransport::Stdio { command, env, cwd })
    }

    fn env(&mut self) -> Result<BTreeMap<String, Template>, String> {
        let own = self.fields.map(&["env", "environment"])?;
        let mut env = BTreeMap::new();
        if let Some(file) = self.fields.text(&["envFile"])? {
            let file = self.references.convert(&file)?.fill(&|_| None);
            let base = self.scope.workspace.as_deref().unwrap_or(self.scope.folder);
            let path = base.join(file.ok_or("the path in `envFile` depends on a variable")?);
            if !path.is_file() {
                return Err(format!("its `envFile`, {}, is missing", path.display()));
            }
            let saved = EnvFile::read(&path).and_then(|file| {
                let variables = file.into_variables().map(|(name, it)| Ok((name, it?)));
                variables.collect::<Result<Vec<_>, _>>()
            });
            let saved = saved.map_err(|error| error.to_string())?;
            let saved = saved.into_iter().filter(|(_, it)| !it.contains('\0'));
            env.extend(saved.map(|(name, value)| (name, Template::literal(&value))));
            (self.copied).push(format!(
                "it gets a copy of the variables in {}",
                path.display()
            ));
        }
        let mut passed_on = self.fields.list(&["env_vars"])?.unwrap_or_default();
        passed_on.retain(|name| !own.contains_key(name));
        for name in passed_on {
            env.insert(name.clone(), self.references.named(&name, false)?);
        }
        for (name, value) in own {
            env.insert(name, self.value(&value)?);
        }
        Ok(env)
    }

    /// Converts the value of a header or of an environment variable.
    fn value(&mut self, text: &str) -> Result<Template, String> {
        let template = self.references.convert(text)?;
        let last_word = text.rsplit(' ').next().unwrap_or_default();
        let is_bare = |name: &str| is_variable_name(name) && name == name.to_uppercase();
        if last_word.strip_prefix('$').is_some_and(is_bare) && template == Template::literal(text) {
            self.notes.push(
                "a value like `$NAME` is taken as written; `--from gemini` takes it as a variable"
                    .into(),
            );
        }
        Ok(template)
    }

    fn http(&mut self, url: &str) -> Result<EntryTransport, String> {
        if url.starts_with("unix:") || url.starts_with("pipe:") {
            return Err("its address is a socket or a pipe, and Rouse reaches only HTTP".into());
        }
        let url = self.references.convert(url)?;
        let mut headers = BTreeMap::new();
        for (name, value) in self.fields.map(&["headers", "http_headers"])? {
            if is_set_by_client(name.trim()) {
                continue;
            }
            // Text that was copied from a web page may have a no-break space after `Bearer`.
            let value = value.trim().replace('\u{a0}', " ");
            headers.insert(name.trim().to_owned(), self.value(&value)?);
        }
        for (name, variable) in self.fields.map(&["env_http_headers"])? {
            headers.insert(name, self.references.named(&variable, false)?);
        }
        let token = match self.fields.text(&["bearer_token_env_var"])? {
            Some(variable) => Some(self.references.named(&variable, true)?),
            None => (self.fields.text(&["bearer_token"])?).map(|it| Template::literal(&it)),
        };
        if let Some(token) = token {
            headers.insert("Authorization".into(), format!("Bearer {token}").parse()?);
        }
        let oauth = self.oauth()?;
        Ok(EntryTransport::Http {
            url,
            headers,
            oauth,
        })
    }

    fn oauth(&mut self) -> Result<Option<EntryOAuth>, String> {
        let table = (self.fields.table("oauth")).or_else(|| self.fields.table("auth"));
        let is_named = (self.fields.peek("auth").and_then(Value::as_str))
            .is_some_and(|it| it.eq_ignore_ascii_case("oauth"));
        if is_named {
            self.fields.text(&["auth"])?;
        }
        let mut oauth = EntryOAuth {
            scopes: self.fields.list(&["scopes"])?.unwrap_or_default(),
            ..EntryOAuth::default()
        };
        let Some(mut table) = table else {
            return Ok((is_named || !oauth.scopes.is_empty()).then_some(oauth));
        };
        if table.flag(&["enabled"])? == Some(false) {
            return Ok(None);
        }
        let mut template = |keys| {
            let text = table.text(keys)?;
            text.map(|it| self.references.convert(&it)).transpose()
        };
        oauth.client_id = template(&["clientId", "client_id", "CLIENT_ID"])?;
        oauth.client_secret = template(&["clientSecret", "client_secret", "CLIENT_SECRET"])?;
        let scopes = match table.peek("scopes") {
            Some(Value::Array(_)) => table.list(&["scopes"])?.map(|all| all.join(" ")),
            _ => table.text(&["scopes", "scope"])?,
        };
        let scopes = scopes.iter().flat_map(|all| all.split_whitespace());
        oauth.scopes.extend(scopes.map(Into::into));

        let host = match table.text(&["redirect_host"])? {
            Some(host) => host,
            None if self.scope.client == ClientKind::Hermes => "127.0.0.1".into(),
            None => "localhost".into(),
        };
        let port = table.text(&["callbackPort", "redirect_port"])?;
        let by_port = port.filter(|port| port != "0");
        let by_port = by_port.map(|port| format!("http://{host}:{port}/callback"));
        let redirect = table.text(&["redirectUri"])?.or(by_port);
        oauth.redirect_uri = (redirect.as_deref().map(Url::parse).transpose())
            .map_err(|_| "its OAuth redirect is not a valid address")?;
        self.left_out.extend(table.rest("oauth."));
        Ok(Some(oauth))
    }

    fn tools(&mut self) -> Result<ToolSettings, String> {
        let mut include = self.fields.list(&["includeTools", "enabled_tools"])?;
        let mut exclude =
            (self.fields).list(&["excludeTools", "disabled_tools", "disabledTools"])?;
        if self.fields.peek("tools").is_some_and(Value::is_array) {
            include = include.or(self.fields.list(&["tools"])?);
        }
        if let Some(mut table) = self.fields.table("tools") {
            include = include.or(table.list(&["include"])?.filter(|it| !it.is_empty()));
            exclude = exclude.or(table.list(&["exclude"])?);
            self.left_out.extend(table.rest("tools."));
        }
        // In the other client an empty list allows no tool, but in Rouse it would allow all.
        if include.as_ref().is_some_and(Vec::is_empty) {
            exclude = Some(vec!["*".into()]);
        }
        Ok(ToolSettings {
            include: include.unwrap_or_default(),
            exclude: exclude.unwrap_or_default(),
            direct: false,
        })
    }

    /// Returns the timeouts for the server's start and for a tool call.
    fn timeouts(&mut self) -> Result<(Option<Duration>, Option<Duration>), String> {
        let fields = &mut self.fields;
        let start = fields.duration(&["connect_timeout", "startup_timeout_sec"], SECOND)?;
        let start = start.or(fields.duration(&["startup_timeout_ms"], MILLISECOND)?);
        let tool = match self.scope.client {
            ClientKind::Gemini => fields.duration(&["timeout"], MILLISECOND)?,
            ClientKind::Hermes => fields.duration(&["timeout"], SECOND)?,
            // Other clients that have a `timeout` disagree on its unit.
            _ => fields.duration(&["tool_timeout_sec"], SECOND)?,
        };
        Ok((start, tool))
    }
}

/// Some clients take a whole command line as `command`. A path may hold spaces, so it is not split.
fn split_command(command: String) -> Vec<String> {
    let first = command.split(' ').next().unwrap_or_default();
    match first.contains(['/', ':', '\\', '$', '%']) || command.contains(['"', '\'']) {
        true => vec![command],
        false => command.split_whitespace().map(Into::into).collect(),
    }
}
