//! The kinds of source and destination that a build has only with a Cargo feature.

use rouse_config::{Document, Problem};
use serde_json::Value;

/// A kind's table, its name, its feature, and whether this build has that.
type Optional = (&'static str, &'static str, &'static str, bool);

const OPTIONAL: [Optional; 5] = [
    ("sources", "feed", "feeds", cfg!(feature = "feeds")),
    ("sources", "imap", "mail", cfg!(feature = "mail")),
    ("sources", "kafka", "kafka", cfg!(feature = "kafka")),
    ("sources", "nats", "nats", cfg!(feature = "nats")),
    ("destinations", "email", "mail", cfg!(feature = "mail")),
];

/// Refuses a kind that this build lacks, and says how to get it.
pub(super) fn check(document: &Document) -> Result<(), rouse_config::Error> {
    refuse(document, OPTIONAL.iter().filter(|(.., is_built)| !is_built))
}

fn refuse<'a>(
    document: &Document,
    lacking: impl Iterator<Item = &'a Optional>,
) -> Result<(), rouse_config::Error> {
    let file: Value = document.deserialize().unwrap_or_default();
    for &(table, kind, feature, _) in lacking {
        let mut entries = file[table].as_object().into_iter().flatten();
        if let Some((name, _)) = entries.find(|(_, entry)| entry["kind"] == kind) {
            let message = format!(
                "this build of Rouse lacks the kind {kind:?}. The archives and the image have it. To \
                 build it, run `cargo install --locked --path crates/rouse-cli --features {feature}`, \
                 or `--features full` for every kind"
            );
            return Err(document.locate(&Problem::new([table, name, "kind"], message)));
        }
    }
    Ok(())
}

/// Gives each `email` destination the account of its source.
#[cfg(feature = "mail")]
pub(super) fn link_mail(gateway: &rouse_gateway::Config, host: &rouse_host::Config) {
    use rouse_gateway::sources::imap;

    for destination in host.destinations.values() {
        if let rouse_host::Destination::Email(email) = destination {
            email.link(|name| {
                gateway
                    .sources
                    .get(name)?
                    .settings::<imap::Config>()?
                    .account()
                    .ok()
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_that_a_build_lacks_names_its_feature() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("rouse.toml");
        for optional @ (table, kind, feature, _) in &OPTIONAL {
            std::fs::write(&path, format!("[{table}.it]\nkind = {kind:?}")).unwrap();
            let document = Document::read(&path).unwrap();
            let error = refuse(&document, OPTIONAL.iter()).unwrap_err().to_string();
            assert!(error.contains(&format!("--features {feature}`")), "{error}");
            assert!(refuse(&document, OPTIONAL.iter().filter(|it| *it != optional)).is_ok());
        }
    }
}
