//! Finds an event's subscriptions without looking at the others.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::Selector;
use crate::EventType;
use crate::record::Record;

/// Subscriptions, indexed by event type and by the values of one of their conditions.
pub(crate) struct Index<T> {
    /// Just after a type has changed, there is an index for each version of it.
    types: HashMap<Arc<str>, Vec<TypeIndex<T>>>,
    next_id: u64,
}

/// The handle with which to remove an entry from an [`Index`].
pub(crate) struct IndexKey {
    id: u64,
    condition: Option<usize>,
    selector: Arc<Selector>,
}

type Entry<T> = (Arc<Selector>, T);

/// Entries by id. Most buckets hold one, which needs no allocation. Some hold a million.
#[derive(Clone)]
enum Bucket<T> {
    One(u64, Entry<T>),
    Many(BTreeMap<u64, Entry<T>>),
}

struct TypeIndex<T> {
    event_type: Arc<EventType>,
    unconditional: Bucket<T>,
    /// For each filter of the type, the entries by key.
    by_filter: Vec<HashMap<Box<str>, Bucket<T>>>,
}

impl<T: Clone> Index<T> {
    pub(crate) fn new() -> Self {
        Self {
            types: HashMap::new(),
            next_id: 0,
        }
    }

    pub(crate) fn insert(&mut self, selector: Arc<Selector>, item: T) -> IndexKey {
        let event_type = &selector.event_type;
        let versions = self.types.entry(Arc::clone(&event_type.name)).or_default();
        let found = versions
            .iter()
            .position(|version| version.is_for(event_type));
        let index = found.unwrap_or_else(|| {
            versions.push(TypeIndex::new(event_type));
            versions.len() - 1
        });
        let version = &mut versions[index];
        // Index by the condition with the fewest entries: the repository, say, not the outcome.
        let condition = (0..selector.conditions.len()).min_by_key(|&index| {
            let condition = &selector.conditions[index];
            let buckets = &version.by_filter[condition.filter];
            let crowds = condition.keys.iter().filter_map(|key| buckets.get(&**key));
            crowds.map(Bucket::len).sum::<usize>()
        });

        self.next_id += 1;
        let (id, entry) = (self.next_id, (Arc::clone(&selector), item));
        match condition.map(|index| &selector.conditions[index]) {
            None => version.unconditional.insert(id, entry),
            Some(condition) => {
                for key in &condition.keys {
                    let bucket = version.by_filter[condition.filter].entry(key.as_str().into());
                    bucket.or_insert_with(Bucket::new).insert(id, entry.clone());
                }
            }
        }
        IndexKey {
            id,
            condition,
            selector,
        }
    }

    pub(crate) fn remove(&mut self, index_key: &IndexKey) {
        let event_type = &index_key.selector.event_type;
        if let Some(versions) = self.types.get_mut(&event_type.name) {
            versions.retain_mut(|version| !version.is_for(event_type) || version.remove(index_key));
        }
    }

    /// Visits each entry that matches `record`, once.
    pub(crate) fn for_each_match(&self, record: &Record, mut visit: impl FnMut(&T)) {
        let mut candidates = self.candidates(record);
        // An event with a list may be found under several of one entry's values.
        candidates.sort_unstable_by_key(|(id, _)| *id);
        candidates.dedup_by_key(|(id, _)| *id);
        for (_, (selector, item)) in candidates {
            if selector.matches(record) {
                visit(item);
            }
        }
    }

    /// Visits every entry, some more than once.
    pub(crate) fn for_each(&self, mut visit: impl FnMut(&T)) {
        for version in self.types.values().flatten() {
            let filed = version.by_filter.iter().flat_map(HashMap::values);
            let buckets = filed.chain([&version.unconditional]);
            buckets
                .flat_map(Bucket::iter)
                .for_each(|(_, (_, item))| visit(item));
        }
    }

    fn candidates(&self, record: &Record) -> Vec<(u64, &Entry<T>)> {
        let mut candidates = Vec::new();
        for version in self.types.get(&record.event.name).into_iter().flatten() {
            candidates.extend(version.unconditional.iter());
            if record.is_gap() {
                let buckets = version.by_filter.iter().flat_map(HashMap::values);
                candidates.extend(buckets.flat_map(Bucket::iter));
            } else if version.by_filter.iter().any(|buckets| !buckets.is_empty()) {
                let keys = record.keys(&version.event_type);
                for (filter, buckets) in version.by_filter.iter().enumerate() {
                    let keys = keys.of_filter(filter).iter();
                    let found = keys.filter_map(|key| buckets.get(&**key));
                    candidates.extend(found.flat_map(Bucket::iter));
                }
            }
        }
        candidates
    }
}

impl<T> Bucket<T> {
    fn new() -> Self {
        Self::Many(BTreeMap::new())
    }

    fn len(&self) -> usize {
        match self {
            Self::One(..) => 1,
            Self::Many(entries) => entries.len(),
        }
    }

    fn is_empty(&self) -> bool {
        self.len() == 0
    }

    fn iter(&self) -> impl Iterator<Item = (u64, &Entry<T>)> {
        let (one, many) = match self {
            Self::One(id, entry) => (Some((id, entry)), None),
            Self::Many(entries) => (None, Some(entries)),
        };
        let entries = one.into_iter().chain(many.into_iter().flatten());
        entries.map(|(id, entry)| (*id, entry))
    }

    fn insert(&mut self, id: u64, entry: Entry<T>) {
        *self = match std::mem::replace(self, Self::new()) {
            Self::One(first_id, first) => Self::Many([(first_id, first), (id, entry)].into()),
            Self::Many(entries) if entries.is_empty() => Self::One(id, entry),
            Self::Many(mut entries) => {
                entries.insert(id, entry);
                Self::Many(entries)
            }
        };
    }

    fn remove(&mut self, id: u64) {
        match self {
            Self::One(only, _) if *only == id => *self = Self::new(),
            Self::One(..) => {}
            Self::Many(entries) => drop(entries.remove(&id)),
        }
    }
}

impl<T: Clone> TypeIndex<T> {
    fn new(event_type: &Arc<EventType>) -> Self {
        Self {
            event_type: Arc::clone(event_type),
            unconditional: Bucket::new(),
            by_filter: vec![HashMap::new(); event_type.filters.len()],
        }
    }

    fn is_for(&self, event_type: &Arc<EventType>) -> bool {
        Arc::ptr_eq(&self.event_type, event_type)
    }

    /// Returns whether any entry is left.
    fn remove(&mut self, index_key: &IndexKey) -> bool {
        self.unconditional.remove(index_key.id);
        if let Some(index) = index_key.condition {
            let condition = &index_key.selector.conditions[index];
            let buckets = &mut self.by_filter[condition.filter];
            for key in &condition.keys {
                if let Some(bucket) = buckets.get_mut(&**key) {
                    bucket.remove(index_key.id);
                    if bucket.is_empty() {
                        buckets.remove(&**key);
                    }
                }
            }
        }
        !self.unconditional.is_empty() || self.by_filter.iter().any(|buckets| !buckets.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use rmcp::model::object;
    use serde_json::{Value, json};

    use super::*;
    use crate::event_types::{Catalog, catalog};
    use crate::{Filter, Principal};

    fn builds() -> Catalog {
        let filters = ["outcome", "repo", "labels"].map(Filter::new);
        let build = filters
            .into_iter()
            .fold(EventType::new("build", ""), EventType::filter);
        catalog([build], &Catalog::new()).unwrap()
    }

    fn selector(catalog: &Catalog, arguments: Value) -> Arc<Selector> {
        let (owner, arguments) = (Principal::local(), object(arguments));
        Arc::new(Selector::authorize(catalog, &owner, "build", &arguments, 9).unwrap())
    }

    fn matches(index: &Index<usize>, data: Value) -> Vec<usize> {
        let mut found = Vec::new();
        index.for_each_match(&Record::sample("build", &data), |item| found.push(*item));
        found
    }

    #[test]
    fn an_event_does_not_pay_for_subscriptions_that_it_cannot_match() {
        let (catalog, mut index) = (builds(), Index::new());
        for repo in 0..5_000 {
            index.insert(
                selector(&catalog, json!({ "outcome": "failure", "repo": repo })),
                repo,
            );
        }
        let data = json!({ "outcome": "failure", "repo": 77 });
        assert!(index.candidates(&Record::sample("build", &data)).len() <= 2);
        assert_eq!(matches(&index, data), [77]);
    }

    #[test]
    fn lists_on_both_sides_match_once_until_removed() {
        let (catalog, mut index) = (builds(), Index::new());
        let listed = index.insert(selector(&catalog, json!({ "labels": ["a", "b"] })), 1);
        let all = index.insert(selector(&catalog, json!({})), 2);
        assert_eq!(
            matches(&index, json!({ "labels": ["b", "a", "a"] })),
            [1, 2]
        );
        assert_eq!(matches(&index, json!({})), [2]);
        index.remove(&listed);
        index.remove(&all);
        assert!(matches(&index, json!({ "labels": ["a"] })).is_empty());
    }
}
