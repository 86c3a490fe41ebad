//! `rouse key`: the store's secret key, and the keys that seal the subscriptions of `[appwrite]`.

use rouse_app::{
    config::{Config, ConfigFile},
    ops::{counted, secret_key},
};
use rouse_appwrite::keyring;
use rouse_connect::KEY_VARIABLE;
use serde_json::json;

use crate::{
    exit::usage,
    flags::ConfigArg,
    output::{errln, outln, print_json, print_table},
};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    config: ConfigArg,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Replace the key that encrypts stored secrets, while Rouse runs
    Rotate {
        /// Print the new key, and leave it to you to put it in the key file
        #[arg(long)]
        print: bool,
    },
    /// Print a new entry for `appwrite.sealing_keys`. It is stored nowhere
    Generate {
        /// The key's id [default: today's date and a random suffix]
        #[arg(long)]
        id: Option<String>,
    },
    /// List `appwrite.sealing_keys`, with fingerprints to compare between replicas
    List {
        /// Print each item as a JSON object
        #[arg(long)]
        json: bool,
    },
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    match args.action {
        Action::Rotate { print } => rotate(&args.config.read()?, print).await,
        // It reads no configuration, which cannot be loaded until it has its first key.
        Action::Generate { id } => generate(id.as_deref()),
        Action::List { json } => list(json, &args.config.read()?.load_using(&["appwrite"])?),
    }
}

async fn rotate(config: &ConfigFile, print: bool) -> anyhow::Result<()> {
    let rotated = secret_key::rotate(config, print).await?;
    for server in rotated.key.iter().flat_map(|key| &key.unreadable) {
        errln!("warning: the secrets of {server:?} need a key that is lost, and stay as they are");
    }
    match (&rotated.key, &rotated.saved_in) {
        (_, Some(file)) => errln!(
            "The new key is in {}. Keep a copy of it in another place.",
            file.display()
        ),
        (Some(key), None) => {
            outln!("{}", key.expose())?;
            errln!(
                "That is the new key, and Rouse has not saved it. Put it in {KEY_VARIABLE}, and \
                 restart the replicas one at a time; or put it in each one's key file.\n\
                 Both keys work until every running replica has the new one. Rouse then retires \
                 the old key, and `rouse status` stops listing the rotation."
            );
            return Ok(());
        }
        (None, None) => {}
    }
    if let Some(unfinished) = rotated.unfinished {
        anyhow::bail!(
            "the rotation waits for {} to get the new key, and then finishes by itself. Both keys \
             work meanwhile",
            counted(unfinished.behind, "replica")
        );
    }
    errln!(
        "The stored secrets are encrypted with the new key, and the old key is retired.\n\
         Make a new backup. After that, you can delete your copies of the old key."
    );
    Ok(())
}

fn generate(id: Option<&str>) -> anyhow::Result<()> {
    outln!("{}", keyring::generate(id).map_err(usage)?)?;
    errln!(
        "Keep it secret, and put it in `appwrite.sealing_keys`.\n\
         To replace a key, finish each step on every replica before the next:\n  \
         1. old,new\n  2. new,old\n  3. new, at least 25 hours after step 2"
    );
    Ok(())
}

fn list(json: bool, config: &Config) -> anyhow::Result<()> {
    let Some(appwrite) = &config.appwrite else {
        errln!("There are no keys, as the configuration has no [appwrite].");
        return Ok(());
    };
    let ring = &appwrite.table.sealing_keys;
    let keys = ring.keys().iter();
    let mut keys = keys.map(|key| (key.id(), key.id() == ring.active().id(), key.fingerprint()));
    if json {
        return keys.try_for_each(|(id, active, fingerprint)| {
            print_json(&json!({ "id": id, "active": active, "fingerprint": fingerprint }))
        });
    }
    let rows = keys.map(|(id, active, fingerprint)| {
        let role = if active { "seals and opens" } else { "opens" };
        [id.to_owned(), role.to_owned(), fingerprint]
    });
    print_table(["ID", "ROLE", "FINGERPRINT"], rows)
}
