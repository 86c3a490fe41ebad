//! Reads a list that has its newest items first, back to where the last pass stopped.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

use super::Topic;
use super::repository::{Repository, Tag, time};
use crate::polling::{PollError, before};

/// An item may appear in a list some time after its date. So each scan overlaps the previous one by
/// this much, and the feed remembers what it saw in that span.
const OVERLAP: Duration = Duration::from_secs(10 * 60);

/// How many items of a list a feed reads when it looks back.
const LOOK_BACK: usize = 20;

/// The next scan's floor: the date below which it stops. The floor follows the newest item rather
/// than the clock, so that nothing is missed if the list lags or is wrongly empty.
pub(super) fn raise(
    floor: Option<Timestamp>,
    newest: Option<Timestamp>,
    now: Timestamp,
) -> Timestamp {
    match (floor, newest) {
        (None, _) => before(now, OVERLAP),
        (Some(floor), None) => floor,
        (Some(floor), Some(newest)) => before(newest.min(now), OVERLAP).max(floor),
    }
}

#[derive(Serialize, Deserialize)]
struct Checkpoint {
    floor: Timestamp,
    tag: Tag,
}

/// One reading of a list, page by page.
pub(super) struct ListScan {
    /// Whether this is the first scan, which makes no events.
    pub is_first: bool,
    /// Anything older was dealt with by an earlier scan.
    pub floor: Timestamp,
    /// The date of the oldest item on the first page, if that is not the only one.
    pub front: Option<Timestamp>,
    key: String,
    /// The field that the list is sorted by.
    order: &'static str,
    start: Url,
    mark: Checkpoint,
    unread: Option<Vec<Value>>,
    next: Option<Url>,
    pages: usize,
    must_look_back: bool,
}

impl ListScan {
    /// Reads the first page. `None` if it is unchanged.
    pub(super) async fn start(
        repository: &mut Repository<'_>,
        path: &str,
        query: &[(&str, &str)],
        order: &'static str,
    ) -> Result<Option<Self>, PollError> {
        let (key, start) = (format!("mark/{path}"), repository.list_url(path, query));
        let (floor, tag) = (repository.pass.recall(&key))
            .map(|Checkpoint { floor, tag }| (floor, tag))
            .unzip();
        let mut page = repository.page(&start, tag).await?;
        if page.is_unchanged {
            return Ok(None);
        }
        let floor = floor.or(repository.feed.looks_back.then_some(Timestamp::UNIX_EPOCH));
        if repository.feed.looks_back {
            page.tag.next = None;
            // A run needs no request of its own, and the failed ones may be few.
            if repository.feed.topic != Topic::WorkflowRuns {
                page.items.truncate(LOOK_BACK);
            }
        }
        let newest = page.items.iter().map(|item| time(&item[order])).max();
        let next_floor = raise(floor, newest, repository.api.now);
        let oldest = page.items.last().map(|item| time(&item[order]));
        Ok(Some(Self {
            is_first: floor.is_none(),
            floor: floor.unwrap_or(next_floor),
            front: oldest.filter(|_| page.tag.next.is_some()),
            key,
            order,
            start,
            unread: Some(page.items),
            next: page.tag.next.clone(),
            mark: Checkpoint {
                floor: next_floor,
                tag: page.tag,
            },
            pages: 1,
            must_look_back: false,
        }))
    }

    /// The next page's items that are not older than the floor, oldest first.
    pub(super) async fn recent(
        &mut self,
        repository: &mut Repository<'_>,
    ) -> Result<Option<Vec<Value>>, PollError> {
        let mut page = self.page(repository).await?;
        if let Some(items) = &mut page {
            items.retain(|item| time(&item[self.order]) >= self.floor);
        }
        Ok(page)
    }

    /// All the items of the next page, oldest first. One may come more than once.
    pub(super) async fn page(
        &mut self,
        repository: &mut Repository<'_>,
    ) -> Result<Option<Vec<Value>>, PollError> {
        let mut items = match (self.unread.take(), self.next.take()) {
            (Some(items), next) => {
                self.next = next;
                items
            }
            (None, Some(url)) if self.pages < repository.feed.max_pages => {
                let page = repository.page(&url, None).await?;
                if page.is_out_of_reach {
                    self.leave_out(repository, "more pages than GitHub gives");
                }
                self.next = page.tag.next;
                self.pages += 1;
                self.must_look_back = true;
                page.items
            }
            (None, unread) => {
                if unread.is_some() {
                    let limit = format!("more than `max_pages` ({})", repository.feed.max_pages);
                    self.leave_out(repository, &limit);
                }
                // Reread the first page, to which items move if they are updated during the scan.
                if !std::mem::take(&mut self.must_look_back) {
                    return Ok(None);
                }
                let tag = Some(self.mark.tag.clone());
                repository.page(&self.start, tag).await?.items
            }
        };
        items.reverse();
        let oldest = items.first().map(|item| time(&item[self.order]));
        if oldest.is_none_or(|oldest| oldest < self.floor) {
            self.next = None;
        }
        Ok(Some(items))
    }

    fn leave_out(&self, repository: &mut Repository<'_>, limit: &str) {
        if !self.is_first {
            repository.pass.gap = Some(format!(
                "the {} of {} since {:.0} fill {limit}, and the oldest of them were left out",
                repository.feed.topic.name(),
                repository.feed.repository,
                self.floor,
            ));
        }
    }

    /// Gives the next scan's floor. What is older than that need not be remembered.
    pub(super) fn finish(mut self, repository: &mut Repository<'_>) -> Timestamp {
        // The next scan has to reach what this one postponed.
        if !repository.postponed.is_empty() {
            (self.mark.floor, self.mark.tag) = (self.floor, Tag::default());
        }
        repository.pass.remember(&self.key, &self.mark);
        self.mark.floor
    }
}
