//! `rouse token`: make, list and revoke the tokens for `/mcp` and `/publish`, and for `/agent`.

use rouse_app::{
    App, Error,
    ops::tokens::{Dialect, Rights, TokenError, TokenSummary},
};
use serde_json::{Map, Value, json};

use super::refuse_in_a_run;
use crate::{
    exit::usage,
    flags::{ConfigArg, object, word},
    output::{errln, outln, print_json, print_list, safe},
};

const HEADER: [&str; 7] = [
    "NAME",
    "PUBLISH",
    "SUBSCRIBE",
    "PINNED",
    "SERVERS",
    "TOOLS",
    "CREATED",
];

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    config: ConfigArg,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Create a token and print its secret, which is shown only this once
    Create(Create),
    /// List all tokens and the grants of OAuth clients, with their rights, but not their secrets
    List {
        /// Print a JSON object for each token
        #[arg(long)]
        json: bool,
    },
    /// Let an agent's token see servers: their tools, and their events
    Grant {
        /// The token's name, as in `rouse token list`
        name: String,
        /// The servers' names, as in `rouse connect list`
        #[arg(required = true, value_name = "SERVER", value_delimiter = ',')]
        servers: Vec<String>,
    },
    /// Delete a token or a grant, and end its streams and subscriptions
    Revoke {
        /// The token's name, as in `rouse token list`
        name: String,
        /// Keep an agent's token, and take only this server from it. Repeat it, or use commas
        #[arg(long = "server", value_name = "SERVER", value_delimiter = ',')]
        servers: Vec<String>,
    },
}

#[derive(clap::Args)]
struct Create {
    /// The token's name, made of letters, digits, `_` and `-`
    #[arg(
        required = false,
        required_unless_present_any = ["url", "agent"],
        default_value_ifs([("url", "true", "url"), ("agent", "true", "agent")])
    )]
    name: String,
    /// Create the token for an agent that subscribes itself at /agent. It works nowhere else
    #[arg(long, conflicts_with_all = ["publish", "subscribe", "tools", "resources", "prompts", "arguments", "dialect", "url", "admin"])]
    agent: bool,
    /// A server that the agent may see, beside `local`. Repeat it, or use commas
    #[arg(
        long = "server",
        value_name = "SERVER",
        value_delimiter = ',',
        requires = "agent"
    )]
    servers: Vec<String>,
    /// Event types that it may publish, such as 'order.*'. Repeat it, or use commas
    #[arg(long, value_name = "PATTERN", value_delimiter = ',')]
    publish: Vec<String>,
    /// Event types that it may subscribe to, such as 'github.*'. Repeat it, or use commas
    #[arg(long, value_name = "PATTERN", value_delimiter = ',')]
    subscribe: Vec<String>,
    /// Tools of the server behind [front] that it may call, such as 'get_*'. '*' also gives the
    /// resources and prompts
    #[arg(long, value_name = "PATTERN", value_delimiter = ',')]
    tools: Vec<String>,
    /// Let it read the resources of the server behind [front]
    #[arg(long)]
    resources: bool,
    /// Let it get the prompts of the server behind [front]
    #[arg(long)]
    prompts: bool,
    /// Pin arguments, as in '{"shop": "acme"}': it sees and publishes no other events
    #[arg(long = "args", value_name = "JSON", value_parser = object)]
    arguments: Option<Map<String, Value>>,
    /// Always answer it in this dialect: final or draft
    #[arg(long, value_parser = word::<Dialect>)]
    dialect: Option<Dialect>,
    /// Print a secret URL, for a client that cannot send a header, such as ChatGPT
    #[arg(long)]
    url: bool,
    /// Let it create and revoke pinned tokens within its own rights, and remove customers
    #[arg(long)]
    admin: bool,
    /// Print a JSON object with `name`, `secret` and any `url`
    #[arg(long)]
    json: bool,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let app = App::open(args.config.load()?).await?;
    match args.action {
        Action::Create(args) => create(args, &app).await?,
        Action::List { json } => {
            let empty = "There are no tokens yet; `rouse token create` makes one.";
            print_list(app.tokens().await?, json, empty, HEADER, row)?;
        }
        Action::Grant { name, servers } => {
            refuse_in_a_run("grant servers")?;
            for server in app.grant_servers(&name, &servers).await? {
                errln!("{name} may now call the tools of {server}, and ask for triggers on it.");
            }
        }
        Action::Revoke { name, servers } if servers.is_empty() => {
            app.revoke_token(&name, None).await?;
            errln!("Revoked {}.", safe(&name));
        }
        Action::Revoke { name, servers } => {
            for server in app.revoke_servers(&name, &servers).await? {
                let server = safe(&server);
                errln!("Took {server} from {name}. Triggers that you approved go on.");
            }
        }
    }
    Ok(())
}

async fn create(args: Create, app: &App) -> anyhow::Result<()> {
    if !args.servers.is_empty() {
        refuse_in_a_run("grant servers")?;
    }
    let rights = Rights {
        publish: args.publish,
        subscribe: args.subscribe,
        arguments: args.arguments.unwrap_or_default(),
        dialect: args.dialect,
        admin: args.admin,
        url: args.url,
        tools: args.tools,
        resources: args.resources,
        prompts: args.prompts,
        grant: None,
    };
    let created = match args.agent {
        true => app.create_agent_token(&args.name, &args.servers).await,
        false => app.create_token(&args.name, rights, None).await,
    };
    if let Err(fault @ Error::Token(TokenError::NoRights)) = created {
        let example = "--subscribe '*' or --publish 'order.*'";
        return Err(usage(format!("{fault}, as with {example}")));
    }
    let token = created?;
    (token.warnings.iter()).for_each(|warning| errln!("warning: {}", safe(warning)));
    let (name, secret, url) = (token.name, token.secret, token.url);
    match (args.json, token.in_url, args.agent) {
        (true, false, false) => print_json(&json!({ "name": name, "secret": secret })),
        (true, ..) => print_json(&json!({ "name": name, "secret": secret, "url": url })),
        (false, true, _) => {
            errln!(
                "Copy this URL now: it cannot be shown again. It needs no other authentication, so \
                 keep it secret; `rouse token revoke {name}` ends it."
            );
            outln!("{url}")
        }
        (false, false, _) => {
            errln!(
                "Copy this secret now: it cannot be shown again. Send it to {url} as \
                 `Authorization: Bearer SECRET`."
            );
            outln!("{secret}")
        }
    }
}

fn row(token: TokenSummary) -> [String; 7] {
    let cell = |parts: Vec<String>| match parts.is_empty() {
        true => "-".into(),
        false => parts.join(","),
    };
    let rights = token.rights;
    let pins = (rights.arguments.iter()).map(|(name, value)| format!("{name}={value}"));
    let kind = match (rights.admin, rights.url) {
        _ if token.agent => " (agent)",
        _ if rights.grant.is_some() => " (sign-in)",
        (true, _) => " (admin)",
        (_, true) => " (url)",
        _ => "",
    };
    [
        token.name + kind,
        cell(rights.publish),
        cell(rights.subscribe),
        cell(pins.collect()),
        cell(token.servers),
        cell(rights.tools),
        (token.created).map_or("in the configuration".into(), |time| format!("{time:.0}")),
    ]
}
