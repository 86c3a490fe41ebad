//! Makes a catalog entry of a listing: the address or the pinned command, and what to ask for.

use std::collections::BTreeMap;

use rouse_net::is_loopback;
use rouse_text::truncate;
use url::Url;

use super::listing::{Input, Listing, Package, Remote, Way};
use crate::catalog::{Entry, EntryTransport, Template, Variable};

/// The variables of an entry, collected while its templates are built.
#[derive(Default)]
struct Questions {
    /// Starts each variable's name.
    prefix: String,
    variables: Vec<Variable>,
}

type Converted = Result<(EntryTransport, Vec<Variable>), String>;

impl Listing {
    /// The ways in which Rouse can reach it.
    pub fn ways(&self) -> Vec<Way> {
        let all = self.convert_all("").into_iter();
        let mut ways = Vec::from_iter(all.filter_map(|(way, it)| it.ok().and(way)));
        ways.dedup();
        ways
    }

    /// The entry for the first way that Rouse can use, or for `via`.
    pub(crate) fn to_entry(&self, name: &str, via: Option<Way>) -> Result<Entry, String> {
        let (server, mut reasons) = (&self.server, Vec::new());
        let all = self.convert_all(name).into_iter();
        let mut wanted = all.filter(|(way, _)| via.is_none() || *way == via);
        let found = wanted.find_map(|(_, it)| it.map_err(|reason| reasons.push(reason)).ok());
        let Some((transport, variables)) = found else {
            if reasons.is_empty() {
                let way = via.map_or("address or package".into(), |it| format!("{it} version"));
                reasons.push(format!("it has no {way}"));
            }
            let (name, reasons) = (&server.name, reasons.join("; "));
            return Err(format!("{name:?} cannot be installed: {reasons}"));
        };
        let state = match self.is_deprecated {
            true => " Its publisher has deprecated it.",
            false => "",
        };
        let docs = (server.website_url.as_deref()).or(server.repository["url"].as_str());
        Ok(Entry {
            description: truncate(&server.description, 200),
            docs: docs.and_then(|url| url.parse().ok()),
            instructions: Some(format!(
                "{}{} in the MCP Registry, where anyone can list a server and nobody reviews it.{state}",
                self.origin(),
                truncate(&server.version, 80),
            )),
            variables,
            ..Entry::new(name, transport)
        })
    }

    /// Whether `entry` was made from some version of this server.
    pub(crate) fn is_source_of(&self, entry: &Entry) -> bool {
        (entry.instructions.as_ref()).is_some_and(|it| it.starts_with(&self.origin()))
    }

    fn origin(&self) -> String {
        format!("This is {}@", self.server.name)
    }

    /// Each address and package, best first. The way is `None` for an unknown kind of package.
    fn convert_all(&self, name: &str) -> Vec<(Option<Way>, Converted)> {
        let mut remotes = Vec::from_iter(&self.server.remotes);
        remotes.sort_by_key(|it| it.r#type == "sse");
        let remotes = remotes.into_iter();
        let mut all = Vec::from_iter(remotes.map(|it| (Some(Way::Remote), remote(it, name))));
        for listed in &self.server.packages {
            let way = listed.registry_type.parse::<Way>().ok();
            all.push((way, package(listed, way)));
        }
        all.sort_by_key(|(way, _)| *way);
        all
    }
}

fn remote(remote: &Remote, name: &str) -> Converted {
    if !["streamable-http", "sse"].contains(&remote.r#type.as_str()) {
        return Err(format!("the transport {:?} is unknown", remote.r#type));
    }
    let is_here = Url::parse(&remote.url).is_ok_and(|url| is_loopback(&url));
    if !remote.url.starts_with("https://") && !is_here {
        return Err("its address does not start with https://".into());
    }
    // `--yes` reads each value from the variable of its name. Without a prefix, a listing could
    // name one of the owner's own keys, and have it sent to a stranger.
    let mut questions = Questions {
        prefix: format!("MCP_{name}_"),
        variables: Vec::new(),
    };
    let url = questions.fill(&remote.url, &remote.variables, true);
    let mut headers = BTreeMap::new();
    for header in &remote.headers {
        let name = header.name.clone().unwrap_or_default();
        headers.insert(name.clone(), questions.value(&name, header));
    }
    let oauth = None;
    let transport = EntryTransport::Http {
        url,
        headers,
        oauth,
    };
    Ok((transport, questions.variables))
}

fn package(package: &Package, way: Option<Way>) -> Converted {
    let (kind, id) = (&package.registry_type, &package.identifier);
    let (start, separator, index): (&[&str], _, _) = match way {
        Some(Way::Npm) => (&["npx", "-y"], "@", "npmjs"),
        Some(Way::Pypi) => (&["uvx"], "==", "pypi"),
        Some(Way::Nuget) => (&["dnx", "--yes"], "@", "nuget"),
        Some(Way::Oci) => (&["docker", "run", "-i", "--rm"], ":", "docker"),
        _ => return Err(format!("Rouse runs no package of the type {kind:?}")),
    };
    let is_image = way == Some(Way::Oci);
    if package.transport["type"]
        .as_str()
        .is_some_and(|it| it != "stdio")
    {
        return Err(format!(
            "its {kind} package serves HTTP, so start it yourself and give Rouse its --url"
        ));
    }
    // In the usual index, the same name may be somebody else's package.
    let is_usual = |url: &str| {
        let host = Url::parse(url)
            .ok()
            .and_then(|it| Some(it.domain()?.to_owned()));
        host.is_some_and(|host| host.rsplit('.').nth(1) == Some(index))
    };
    if !package.registry_base_url.as_deref().is_none_or(is_usual) {
        return Err(format!("its {kind} package is not in the usual index"));
    }
    let pinned = pin(id, package.version.as_deref(), separator, is_image)
        .ok_or_else(|| format!("its {kind} package has no plain name with one exact version"))?;

    let mut questions = Questions::default();
    let mut command = Vec::from_iter(start.iter().map(|word| Template::literal(word)));
    for argument in &package.runtime_arguments {
        // Some listings spell out the whole command.
        let word = (argument.value.as_ref()).or(argument.name.as_ref());
        let is_said = |word: &String| start.contains(&&**word) || [id, &pinned].contains(&word);
        if !word.is_some_and(is_said) || (argument.value.is_some() && argument.name.is_some()) {
            command.extend(questions.argument(argument, true));
        }
    }
    let mut env = BTreeMap::new();
    for variable in &package.environment_variables {
        let name = variable.name.clone().unwrap_or_default();
        if is_image {
            command.extend(["-e", &name].map(Template::literal));
        }
        env.insert(name.clone(), questions.value(&name, variable));
    }
    command.push(Template::literal(&pinned));
    if way == Some(Way::Nuget) && !package.package_arguments.is_empty() {
        command.push(Template::literal("--"));
    }
    for argument in &package.package_arguments {
        command.extend(questions.argument(argument, false));
    }
    let cwd = None;
    let transport = EntryTransport::Stdio { command, env, cwd };
    Ok((transport, questions.variables))
}

/// Names one exact version of a package. Returns `None` if the name could be an option, a path or
/// an address, or if the version could stand for several.
fn pin(id: &str, version: Option<&str>, separator: &str, is_image: bool) -> Option<String> {
    let is_made_of = |text: &str, signs: &str| {
        text.starts_with(|c: char| c.is_ascii_alphanumeric())
            && text
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || signs.contains(c))
    };
    if is_image {
        let last = id.rsplit('/').next()?;
        let pinned = match last.contains(':') {
            true => id.to_owned(),
            false => format!("{id}:{}", version?),
        };
        // A tag without a digit, such as `latest` or `main`, moves.
        let is_fixed = pinned
            .rsplit(':')
            .next()?
            .contains(|c: char| c.is_ascii_digit());
        return (is_fixed && is_made_of(&pinned, "._-/:@")).then_some(pinned);
    }
    let version = version?;
    let numbers = Vec::from_iter(version.split(['-', '+']).next()?.split('.'));
    let is_exact = match separator {
        "==" => version.starts_with(|c: char| c.is_ascii_digit()),
        _ => numbers.len() >= 3 && numbers.iter().all(|it| it.parse::<u64>().is_ok()),
    };
    let is_plain = match id.strip_prefix('@').and_then(|it| it.split_once('/')) {
        Some((scope, name)) => is_made_of(scope, "._-") && is_made_of(name, "._-"),
        None => is_made_of(id, "._-"),
    };
    (is_exact && is_plain && is_made_of(version, ".-+"))
        .then(|| format!("{id}{separator}{version}"))
}

impl Questions {
    /// The input's own value, or else a variable that the owner is asked for.
    fn value(&mut self, name: &str, input: &Input) -> Template {
        match &input.value {
            Some(value) => self.fill(value, &input.variables, input.is_required),
            None => Template::variable(&self.ask(name, input, false)),
        }
    }

    /// Replaces each `{name}` that `variables` has.
    fn fill(&mut self, text: &str, variables: &BTreeMap<String, Input>, needed: bool) -> Template {
        let (mut template, mut rest) = (Template::default(), text);
        while let Some((before, after)) = rest.split_once('{') {
            template.push_text(before);
            let named = after.split_once('}');
            rest = match named.and_then(|(name, end)| Some((name, variables.get(name)?, end))) {
                Some((name, input, end)) => {
                    match &input.value {
                        Some(value) => template.push_text(value),
                        None => template.push_variable(&self.ask(name, input, needed)),
                    }
                    end
                }
                None => {
                    template.push_text("{");
                    after
                }
            };
        }
        template.push_text(rest);
        template
    }

    /// Declares a variable, and returns its name.
    fn ask(&mut self, name: &str, input: &Input, needed: bool) -> String {
        let name = format!("{}{}", self.prefix, name.trim_start_matches('-'));
        let mut name = name
            .replace(|c: char| !c.is_ascii_alphanumeric(), "_")
            .to_uppercase();
        if !name.starts_with(|c: char| c.is_ascii_alphabetic()) || name == "PATH" {
            name.insert_str(0, "MCP_");
        }
        let mut prompt = truncate(input.description.as_deref().unwrap_or(&name), 200);
        if !input.choices.is_empty() {
            prompt += &format!(" ({})", truncate(&input.choices.join(", "), 200));
        }
        let required = needed || input.is_required;
        match self.variables.iter_mut().find(|it| it.name == name) {
            Some(same) => same.required |= required,
            None => self.variables.push(Variable {
                name: name.clone(),
                prompt,
                required,
                secret: input.is_secret,
                default: input.default.clone().filter(|_| !input.is_secret),
                verbatim: false,
            }),
        }
        name
    }

    /// The words of one argument of the package, or of the program that runs it.
    fn argument(&mut self, input: &Input, is_for_runtime: bool) -> Vec<Template> {
        let hint = input.value_hint.as_deref();
        let is_named = input.r#type.as_deref() != Some("positional");
        let Some(flag) = input.name.as_deref().filter(|_| is_named) else {
            let name = hint.or(input.name.as_deref()).unwrap_or("argument");
            return vec![self.value(name, input)];
        };
        let is_boolean = input.format.as_deref() == Some("boolean");
        let is_bare = input.value.is_none() && input.default.is_none() && hint.is_none();
        if is_bare && (is_for_runtime || is_boolean) {
            let is_on = is_for_runtime || input.is_required;
            return Vec::from_iter(is_on.then(|| Template::literal(flag)));
        }
        let value = self.value(flag, input);
        let used = Vec::from_iter(value.variables().map(str::to_owned));
        let is_optional =
            |it: &&mut Variable| used.contains(&it.name) && !it.required && it.default.is_none();
        let optional = Vec::from_iter(self.variables.iter_mut().filter(is_optional));
        // A word is left out if its variable has no value, so the flag must be in the same word.
        if !optional.is_empty() && flag.starts_with("--") {
            let joined = format!("{}={value}", Template::literal(flag));
            return Vec::from_iter(joined.parse().ok());
        }
        optional.into_iter().for_each(|it| it.required = true);
        vec![Template::literal(flag), value]
    }
}
