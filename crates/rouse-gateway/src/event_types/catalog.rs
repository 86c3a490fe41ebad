//! Every event type of a configuration, resolved and checked.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use rouse_auth::tokens::Rights;
use rouse_config::Problem;
use rouse_ids::short_hash;
use rouse_server::{EventType, Filter, FilterKind};
use rouse_text::did_you_mean;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::declaration::{self, Declaration, Declarations, Field, FieldType, Fields, Short};
use super::{projection, sample};

/// The longest chain of `extends`, and the deepest field of a filter. It bounds the recursion.
const LONGEST_CHAIN: usize = 32;

/// Every event type of one configuration, by name.
#[derive(Default)]
pub struct Catalog {
    entries: BTreeMap<String, Entry>,
    digests: OnceLock<Digests>,
}

/// For each event type, its source and a digest of its fields.
pub(crate) type Digests = BTreeMap<String, (String, String)>;

/// One resolved event type: its source, fields and filters.
pub(crate) struct Entry {
    pub source: String,
    /// Whether tokens and commands may publish it. If not, only its source makes these events.
    pub publishable: bool,
    /// `None` keeps `data` as it was sent.
    pub payload: Option<Fields>,
    pub filters: Vec<Short<declaration::Filter>>,
    /// Whether the payload has `previous`, which is an earlier event's `item`.
    pub has_previous: bool,
    sample: Option<Map<String, Value>>,
}

impl Entry {
    /// A body from which every field gets a value.
    pub(crate) fn sample_body(&self) -> Value {
        let made_up = || sample::body(self.payload.as_ref(), &self.filters);
        self.sample.clone().map_or_else(made_up, Value::Object)
    }
}

impl Catalog {
    /// Resolves the `written` declarations over the `built_in` ones. `sources` says of each source
    /// whether its events are published.
    pub(crate) fn new(
        built_in: &Declarations,
        written: &Declarations,
        sources: &BTreeMap<&str, bool>,
    ) -> Result<(Self, Vec<EventType>), Problem> {
        let mut declarations = built_in.clone();
        for name in written.keys() {
            let resolved = resolve(name, written, built_in, &mut Vec::new())?;
            declarations.insert(name.clone(), resolved);
        }
        let (mut catalog, mut types) = (Self::default(), Vec::new());
        for (name, declaration) in declarations {
            let (entry, event_type) = compile(&name, declaration, sources)?;
            catalog.entries.insert(name, entry);
            types.push(event_type);
        }
        Ok((catalog, types))
    }

    pub(crate) fn get(&self, name: &str) -> Option<&Entry> {
        self.entries.get(name)
    }

    /// The `data` of a sample event. `None` if the type does not say what its data is like.
    pub fn sample(&self, name: &str) -> Option<Map<String, Value>> {
        let entry = self.get(name)?;
        let Some(fields) = &entry.payload else {
            return entry.sample.clone();
        };
        let (mut data, _) = projection::project(fields, &entry.sample_body(), usize::MAX);
        // A made-up author would keep the sample from getting a run.
        data.remove("untrusted_author");
        Some(data)
    }

    /// The digests by which replicas compare their event types.
    pub(crate) fn digests(&self) -> &Digests {
        let digest = |(name, entry): (&String, &Entry)| {
            let fields = short_hash(format!("{:?}", entry.payload));
            (name.clone(), (entry.source.clone(), fields))
        };
        (self.digests).get_or_init(|| self.entries.iter().map(digest).collect())
    }

    /// Whether any event type has a filter of this name that ignores letter case.
    pub fn ignores_case(&self, name: &str) -> bool {
        self.filters_named(name).any(|filter| filter.ignore_case)
    }

    fn filters_named(&self, name: &str) -> impl Iterator<Item = &Short<declaration::Filter>> {
        let all = self.entries.values().flat_map(|entry| &entry.filters);
        all.filter(move |filter| filter.name == name)
    }

    pub(crate) fn declares(&self, source: &str, name: &str) -> bool {
        self.get(name).is_some_and(|entry| entry.source == source)
    }

    /// Finds the type of `source` named by the longest dot-separated prefix of `name`.
    pub(crate) fn type_for(&self, source: &str, name: &str) -> Option<(&str, &Entry)> {
        let ends = name.rmatch_indices('.').map(|(dot, _)| dot);
        std::iter::once(name.len()).chain(ends).find_map(|end| {
            let (name, entry) = self.entries.get_key_value(&name[..end])?;
            (entry.source == source).then_some((name.as_str(), entry))
        })
    }

    pub(crate) fn in_any_case(&self, name: &str) -> Option<&String> {
        self.entries
            .keys()
            .find(|known| known.eq_ignore_ascii_case(name))
    }

    /// Whether some name is `prefix`, a dot, and more.
    pub(crate) fn has_any_under(&self, prefix: &str) -> bool {
        let (start, end) = (format!("{prefix}."), format!("{prefix}/"));
        self.entries.range(start..end).next().is_some()
    }

    pub fn names_from(&self, source: &str) -> Vec<String> {
        let entries = self.entries.iter();
        let own = entries.filter(|(_, entry)| entry.source == source);
        own.map(|(name, _)| name.clone()).collect()
    }

    pub(crate) fn publishable(&self) -> impl Iterator<Item = &str> {
        let entries = self.entries.iter().filter(|(_, entry)| entry.publishable);
        entries.map(|(name, _)| name.as_str())
    }

    /// Warns of rights that match nothing. They are no error: the event types may come later.
    pub fn warnings(&self, rights: &Rights) -> Vec<String> {
        let mut warnings = Vec::new();
        let all: Vec<_> = self.entries.keys().map(String::as_str).collect();
        let publishable: Vec<_> = self.publishable().collect();
        for (verb, patterns, names) in [
            ("publish", &rights.publish, publishable),
            ("subscribe to", &rights.subscribe, all),
        ] {
            for pattern in patterns {
                let probe = rouse_server::Principal::new("probe").publish([pattern.clone()]);
                if !names.iter().any(|name| probe.may_publish(name)) {
                    warnings.push(format!("{pattern:?} matches no event type to {verb}"));
                }
            }
        }
        for pin in rights.arguments.keys() {
            if self.filters_named(pin).next().is_none() {
                warnings.push(format!(
                    "no event type has {pin:?} among its `filters`, so nothing matches that pin"
                ));
            }
        }
        warnings
    }
}

/// Reads the `events.toml` of a kind of source, and prefixes each name with `source` and a dot. Its
/// `[events]` are as in the configuration, and its `[bases]` exist only to be extended.
pub fn built_in(source: &str, text: &str) -> Result<Declarations, Problem> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct File {
        #[serde(default)]
        bases: Declarations,
        events: Declarations,
    }

    let file: File = toml::from_str(text)
        .map_err(|error| Problem::new(["sources", source], error.to_string()))?;
    let (mut all, events) = (file.bases, file.events);
    all.extend(events.clone());
    let flatten = |name: String| {
        let declaration = resolve(&name, &all, &BTreeMap::new(), &mut Vec::new())?;
        Ok((format!("{source}.{name}"), declaration))
    };
    events.into_keys().map(flatten).collect()
}

/// Flattens a declaration: the built-in type of its name, then those it extends, then itself.
fn resolve<'a>(
    name: &'a str,
    written: &'a Declarations,
    built_in: &Declarations,
    under_way: &mut Vec<&'a str>,
) -> Result<Declaration, Problem> {
    let mut resolved = built_in.get(name).cloned().unwrap_or_default();
    let Some(own) = written.get(name) else {
        return Ok(resolved);
    };
    under_way.push(name);
    for base in own.extends.iter().flat_map(|bases| bases.as_slice()) {
        let problem = |message| Problem::new(["events", name, "extends"], message);
        if under_way.contains(&base.as_str()) {
            return Err(problem(format!("{base:?} would extend itself")));
        }
        if under_way.len() > LONGEST_CHAIN {
            let reason = format!("more than {LONGEST_CHAIN} types extend one another in a row");
            return Err(problem(reason));
        }
        if !written.contains_key(base) && !built_in.contains_key(base) {
            let known = written.keys().chain(built_in.keys());
            let hint = did_you_mean(base, known.map(String::as_str));
            return Err(problem(format!("there is no event type {base:?}{hint}")));
        }
        let mut base = resolve(base, written, built_in, under_way)?;
        base.description = None;
        resolved.overlay(base);
    }
    under_way.pop();
    resolved.overlay(own.clone());

    if let (Some(fixed), Some(given)) = (&resolved.source, &own.source)
        && fixed != given
    {
        let message = format!("this name belongs to the source {fixed:?}: choose another name");
        return Err(Problem::new(["events", name, "source"], message));
    }
    resolved.source = resolved.source.or_else(|| own.source.clone());
    Ok(resolved)
}

fn compile(
    name: &str,
    declaration: Declaration,
    sources: &BTreeMap<&str, bool>,
) -> Result<(Entry, EventType), Problem> {
    let at =
        |keys: &[&str], message: String| Problem::new(["events", name].iter().chain(keys), message);
    let (filters, mut payload) = (declaration.filters, declaration.payload);
    let Some(source) = declaration.source else {
        let message = "needs `source`, the name of an entry in [sources]";
        return Err(at(&[], message.into()));
    };
    let Some(&publishable) = sources.get(source.as_str()) else {
        let hint = did_you_mean(&source, sources.keys().copied());
        let message = format!("there is no source {source:?} in [sources]{hint}");
        return Err(at(&["source"], message));
    };
    if !publishable && name != source && !name.starts_with(&format!("{source}.")) {
        let form = format!("\"{source}.<event>\" or \"{source}.<event>.<action>\"");
        let message = format!("an event type of this source is named {form}");
        return Err(at(&[], message));
    }
    if payload.is_none() && !publishable {
        let message = "needs a `payload`: a provider's bodies are not kept whole";
        return Err(at(&[], message.into()));
    }
    for (key, field) in payload.iter().flatten() {
        (field.check()).map_err(|reason| at(&["payload", key], reason))?;
    }

    let untitled = || format!("An event from the source {source}.");
    let mut event_type = EventType::new(name, declaration.description.unwrap_or_else(untitled));
    // Promise only the declared fields, so that removing a filter's field ends no subscription.
    if let Some(declared) = &payload {
        event_type = event_type.promising(projection::schema(declared));
    }
    for filter in &filters {
        let compiled = compile_filter(filter, payload.as_mut())
            .map_err(|reason| at(&["filters"], format!("{:?}: {reason}", filter.name)))?;
        event_type = event_type.filter(compiled);
    }
    // After the filters, since those may add fields to `item`.
    if let Some(fields) = payload.as_mut().filter(|_| declaration.has_previous)
        && let Some(item) = fields.get("item")
    {
        let previous = Field {
            description: Some("The item, as it was before this change.".into()),
            ..item.as_stored()
        };
        fields.insert("previous".into(), previous.into());
    }
    let schema = payload.as_ref().map(projection::schema);
    event_type = event_type.payload_schema(schema.unwrap_or_else(|| json!({ "type": "object" })));
    (event_type.check()).map_err(|error| at(&[], error.to_string()))?;

    let entry = Entry {
        source,
        publishable,
        payload,
        filters,
        has_previous: declaration.has_previous,
        sample: declaration.sample,
    };
    Ok((entry, event_type))
}

fn compile_filter(
    filter: &declaration::Filter,
    payload: Option<&mut Fields>,
) -> Result<Filter, &'static str> {
    let target = filter.target();
    let is_one_key = matches!(&payload, Some(fields) if fields.contains_key(target));
    let path: Vec<_> = match is_one_key {
        true => vec![target],
        false => target.split('.').collect(),
    };
    if path.contains(&"") || path[0] == "$" || (!is_one_key && target.contains('[')) {
        return Err(
            "a filter names a field of `data`, such as \"shop\" or \"customer.country\"; \
             a JSONPath belongs in `payload`",
        );
    }
    if path.len() > LONGEST_CHAIN {
        return Err("its field lies too deep: give it a name of its own in `payload`");
    }
    let field = match payload {
        Some(fields) => filtered_field(fields, &path, filter.kind)?,
        None => None,
    };

    let declared = field.and_then(Field::kind);
    if filter.kind.is_some() && declared.is_some() && filter.kind != declared {
        return Err("its `type` differs from that of its field in `payload`");
    }
    let is_text = filter.ignore_case || !filter.choices.is_empty();
    let mut compiled = Filter::new(&filter.name).path(path.iter().copied());
    compiled = match filter.kind.or(declared) {
        None if filter.header.is_some() => compiled.kind(FilterKind::String),
        None | Some(FieldType::Array) => compiled,
        Some(FieldType::String | FieldType::Time) => compiled.kind(FilterKind::String),
        Some(FieldType::Object) => {
            return Err("an object cannot be compared: name a field inside it");
        }
        Some(_) if is_text => return Err("`choices` and `ignore_case` are for a string"),
        Some(FieldType::Integer) => compiled.kind(FilterKind::Integer),
        Some(FieldType::Number) => compiled.kind(FilterKind::Number),
        Some(FieldType::Boolean) => compiled.kind(FilterKind::Boolean),
    };
    let inherited = field.and_then(|field| field.description.as_ref());
    if let Some(description) = filter.description.as_ref().or(inherited) {
        compiled = compiled.description(description);
    }
    if let Some(header) = &filter.header {
        compiled = compiled.header(header);
    }
    if filter.ignore_case {
        compiled = compiled.ignore_case();
    }
    if !filter.choices.is_empty() {
        compiled = compiled.one_of(filter.choices.iter().cloned());
    }
    Ok(compiled)
}

/// The declared field that a filter reads; `None` if it lies inside one that is kept whole.
///
/// Filters read the stored data. So a field that the payload lacks is added to it, since the filter
/// could otherwise never match.
fn filtered_field<'a>(
    fields: &'a mut Fields,
    path: &[&str],
    kind: Option<FieldType>,
) -> Result<Option<&'a Field>, &'static str> {
    let Some((name, rest)) = path.split_first() else {
        return Ok(None);
    };
    let implied = Field {
        kind: kind.filter(|_| rest.is_empty()),
        fields: (!rest.is_empty()).then(Fields::new),
        ..Field::default()
    };
    let field = fields.entry((*name).to_owned()).or_insert(implied.into());
    if rest.is_empty() {
        return Ok(Some(field));
    }
    if !matches!(
        field.kind(),
        None | Some(FieldType::Object | FieldType::Array)
    ) {
        return Err("it reaches into a field that `payload` does not declare as an object");
    }
    match &mut field.to_mut().fields {
        Some(inner) => filtered_field(inner, rest, kind),
        None => Ok(None),
    }
}

#[cfg(test)]
mod tests {

    #[test]
    fn a_faulty_declaration_is_refused_with_its_key_and_the_fix() {
        let sources = "sources = { app.kind = 'publish', hub = { kind = 'github', secret = 's' } }";
        for (events, expected) in [
            ("a = {}", "events.a: needs `source`"),
            (
                "a.source = 'apq'",
                "events.a.source: there is no source \"apq\" in [sources]; did you mean \"app\"?",
            ),
            ("a.source = 'hub'", "named \"hub.<event>\""),
            ("'hub.star'.source = 'hub'", "needs a `payload`"),
            ("'hub.push'.source = 'app'", "belongs to the source \"hub\""),
            ("a.extends = 'hub.pash'", "did you mean \"hub.push\"?"),
            (
                "a.extends = 'b'\nb.extends = 'a'",
                "events.b.extends: \"a\" would extend itself",
            ),
            (
                "'hub.push'.filters = ['$.ref']",
                "a JSONPath belongs in `payload`",
            ),
            ("'hub.push'.filters = ['commits']", "name a field inside it"),
            (
                "'hub.push'.filters = ['ref.x']",
                "does not declare as an object",
            ),
            (
                "'hub.push'.filters = [{ name = 'ref', type = 'integer' }]",
                "differs",
            ),
            (
                "'hub.push'.filters = [{ name = 'forced', ignore_case = true }]",
                "for a string",
            ),
            (
                "'hub.push'.payload.n = { type = 'integer', max_length = 3 }",
                "payload.n: these keys",
            ),
            ("'hub.push'.payload.n.max_items = 3", "add `list = true`"),
        ] {
            let config: crate::Config =
                toml::from_str(&format!("{sources}\n[events]\n{events}")).unwrap();
            let problem = config.check().unwrap_err().to_string();
            assert!(problem.contains(expected), "{events}: {problem}");
        }
    }
}
