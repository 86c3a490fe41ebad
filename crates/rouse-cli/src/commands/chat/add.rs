//! `rouse chat add`.

use std::{
    fs,
    io::{self, IsTerminal},
    path::Path,
    time::Duration,
};

use anyhow::{Context, bail};
use rouse_app::{
    config::Config,
    ops::chats::{self, NewChat},
    signals::Stop,
};
use rouse_config::EnvFile;
use serde_json::json;

use crate::{
    commands::{connect::keyboard::Keyboard, init, refuse_in_a_run},
    exit::usage,
    flags::ConfigArg,
    output::{errln, outln, safe},
};

const CODE_LIFE: Duration = Duration::from_secs(10 * 60);

#[derive(clap::Args)]
pub(super) struct Args {
    /// The chat service
    service: Service,
    /// The destination's name [default: that of the service]
    #[arg(long)]
    name: Option<String>,
    /// The address of your own ntfy server or Bot API server [default: the public one]
    #[arg(long)]
    url: Option<url::Url>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Service {
    Telegram,
    Slack,
    Ntfy,
}

impl Service {
    fn kind(self) -> &'static str {
        match self {
            Self::Telegram => "telegram",
            Self::Slack => "slack",
            Self::Ntfy => "ntfy",
        }
    }

    /// Each secret's key, the end of its variable's name, and the question for one that is needed.
    fn secrets(self) -> &'static [(&'static str, &'static str, Option<&'static str>)] {
        match self {
            Self::Telegram => &[(
                "token",
                "BOT_TOKEN",
                Some("Send /newbot to @BotFather in Telegram, and paste the bot's token:"),
            )],
            Self::Slack => &[
                (
                    "token",
                    "BOT_TOKEN",
                    Some(
                        "Make an app from `rouse chat manifest` at https://api.slack.com/apps, install it, and paste its bot token (xoxb-):",
                    ),
                ),
                (
                    "app_token",
                    "APP_TOKEN",
                    Some(
                        "Under Basic Information, make an app-level token with connections:write, and paste it (xapp-):",
                    ),
                ),
            ],
            Self::Ntfy => &[
                ("token", "TOKEN", None),
                ("reply_token", "REPLY_TOKEN", None),
            ],
        }
    }
}

/// A key whose value goes in `.env`.
struct Secret {
    key: &'static str,
    variable: String,
    value: String,
}

pub(super) async fn run(args: Args, config: &ConfigArg) -> anyhow::Result<()> {
    refuse_in_a_run("add a chat")?;
    let mut stop = Stop::listen()?;
    // Dropping the prompt turns the terminal's echo back on.
    tokio::select! {
        added = add(args, config) => added,
        () = stop.requested() => bail!("stopped; nothing was written"),
    }
}

async fn add(Args { service, name, url }: Args, config: &ConfigArg) -> anyhow::Result<()> {
    let config = config.read()?.load_using(&["destinations"])?;
    let path = config.path.as_deref();
    let path =
        path.ok_or_else(|| usage("there is no configuration; write one with `rouse init`"))?;
    let name = name.unwrap_or_else(|| service.kind().into());
    chats::check_name(&config, &name)?;

    let secrets = secrets(service, &name, &config).await?;
    let mut keys = json!({ "kind": service.kind() });
    let mut lines = vec![("kind", toml::Value::from(service.kind()))];
    if let Some(url) = &url {
        keys["url"] = url.as_str().into();
        lines.push(("url", url.as_str().into()));
    }
    for Secret {
        key,
        variable,
        value,
    } in &secrets
    {
        keys[key] = value.as_str().into();
        lines.push((key, format!("${{{variable}}}").into()));
    }
    let chat = NewChat::open(&config, keys.clone()).await?;
    match service {
        Service::Ntfy => lines.push(("owners", "subscribers".into())),
        _ => lines.extend(pair(service, &chat).await?),
    }
    let lines = String::from_iter(
        lines
            .iter()
            .map(|(key, value)| format!("{key} = {value}\n")),
    );
    write(path, &format!("\n[destinations.{name}]\n{lines}"), &secrets)?;

    errln!(
        "Added [destinations.{name}] to {}, with its secrets in .env.",
        safe(&path.display().to_string())
    );
    if let Some(topic) = keys["topic"].as_str() {
        errln!(
            "Subscribe to this topic in the ntfy app. Keep it secret, since whoever reads it can approve:\n  {topic}"
        );
    }
    errln!(
        "Give a trigger `deliver = \"{name}\"` to get its results there, and set `notify = \"{name}\"` for notices."
    );
    Ok(())
}

/// Takes each secret from `NAME_…` or `SERVICE_…` in the environment or `.env`, or else asks for it.
async fn secrets(service: Service, name: &str, config: &Config) -> anyhow::Result<Vec<Secret>> {
    let variable = |start: &str, end: &str| {
        format!("{start}_{end}")
            .to_uppercase()
            .replace(['-', '.'], "_")
    };
    let own = if name.starts_with(|c: char| c.is_ascii_digit()) {
        service.kind()
    } else {
        name
    };
    let set = |variable: String| {
        Some((
            config
                .storage
                .variable(&variable)
                .filter(|it| !it.is_empty())?,
            variable,
        ))
    };
    let (mut secrets, mut keyboard) = (Vec::new(), Keyboard::default());
    for &(key, end, question) in service.secrets() {
        let usual = variable(service.kind(), end);
        let (value, variable) = match (
            set(variable(own, end)).or_else(|| set(usual.clone())),
            question,
        ) {
            (Some(found), _) => found,
            (None, None) => continue,
            (None, Some(question)) => {
                let typed = match io::stdin().is_terminal() {
                    true => keyboard.ask_hidden(question).await?,
                    false => keyboard.line().await,
                };
                (typed.unwrap_or_default().trim().to_owned(), usual)
            }
        };
        if value.is_empty()
            || !value
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || ":-_.".contains(c))
        {
            return Err(usage(format!(
                "that is no token; paste one, or set {variable}"
            )));
        }
        secrets.push(Secret {
            key,
            variable,
            value,
        });
    }
    if service == Service::Ntfy {
        let variable = variable(own, "PRIVATE_TOPIC");
        if set(variable.clone()).is_some() {
            return Err(usage(format!(
                "{variable} is set already; remove it, or pass another --name"
            )));
        }
        secrets.push(Secret {
            key: "topic",
            variable,
            value: format!("rouse-{}", rouse_ids::random_hex::<16>()),
        });
    }
    Ok(secrets)
}

/// Shows a code, and returns the keys that name the chat and the owner who sent it.
async fn pair(
    service: Service,
    chat: &NewChat,
) -> anyhow::Result<Vec<(&'static str, toml::Value)>> {
    let (code, bot) = (rouse_ids::random_hex::<6>(), safe(&chat.account));
    if service == Service::Telegram {
        errln!(
            "Open https://t.me/{}?start={code} or send this in the chat to use:",
            &bot[1..]
        );
        outln!("/start{bot} {code}")?;
    } else {
        errln!(
            "Invite the bot to the channel to use, or open its direct messages, and send this there:"
        );
        outln!("{bot} !start {code}")?;
    }
    errln!("Whoever sends it becomes the owner, who can approve.");
    let paired = tokio::time::timeout(CODE_LIFE, chat.pair(&code)).await;
    let paired =
        paired.context("the code did not arrive within 10 minutes; nothing was written")??;
    errln!(
        "The code came from {} ({}).",
        safe(&paired.owner_name),
        safe(&paired.owner)
    );
    let id = |text: String| {
        text.parse::<i64>()
            .map_or(toml::Value::from(text), Into::into)
    };
    let key = if service == Service::Telegram {
        "chat_id"
    } else {
        "channel"
    };
    let mut keys = vec![(key, id(paired.chat))];
    keys.extend(paired.topic.map(|topic| ("thread_id", topic.into())));
    keys.push(("owners", vec![id(paired.owner)].into()));
    Ok(keys)
}

/// The secrets are written first, since `rouse up` reads the table at once.
fn write(path: &Path, table: &str, secrets: &[Secret]) -> anyhow::Result<()> {
    let whole = fs::read_to_string(path).unwrap_or_default() + "\n" + table;
    if let Err(error) = whole.parse::<toml::Table>() {
        bail!(
            "the table does not fit in the file ({}); add it yourself:{table}",
            error.message()
        );
    }
    let env = path.with_file_name(".env");
    let saved = EnvFile::read(&env)?;
    let new = secrets
        .iter()
        .filter(|it| saved.get(&it.variable) != Ok(Some(it.value.clone())));
    let lines = String::from_iter(new.map(|it| format!("{}={}\n", it.variable, it.value)));
    init::ignore_private_files(&path.with_file_name(".gitignore"))?;
    init::append(&env, &lines, 0o600)?;
    init::append(path, table, 0o644)
}
