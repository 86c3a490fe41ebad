//! A window that is allocated at its first use. A subscription that matches no event needs only a
//! position, which saves a sixth of its memory.

use std::cell::OnceCell;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use tokio::time::Instant;

use super::window::Window;
use crate::log::Progress;
use crate::record::{Position, Record};

type Events = Window<Arc<Record>>;

/// Dereferences to a [`Window`], which allocates it. Its own methods do not.
pub(super) struct LazyWindow {
    /// How far the log has been scanned, while there is no window.
    scanned: Position,
    window: OnceCell<Box<Events>>,
}

impl LazyWindow {
    pub(super) fn new(scanned: Position) -> Self {
        let window = OnceCell::new();
        Self { scanned, window }
    }

    pub(super) fn restore(progress: &Progress) -> Self {
        Self {
            scanned: progress.scanned,
            window: Box::new(Window::restore(progress)).into(),
        }
    }

    pub(super) fn is_allocated(&self) -> bool {
        self.window.get().is_some()
    }

    pub(super) fn scanned(&self) -> Position {
        self.window.get().map_or(self.scanned, |it| it.scanned())
    }

    pub(super) fn scanned_to(&mut self, position: Position) {
        match self.window.get_mut() {
            Some(window) => window.scanned_to(position),
            None => self.scanned = position,
        }
    }

    pub(super) fn erase(&mut self, is_erased: impl Fn(u64) -> bool) -> bool {
        self.window.get_mut().is_some_and(|it| it.erase(is_erased))
    }

    /// Frees the window if it has never held an event, and so is the same as a new one.
    pub(super) fn free_if_unused(&mut self, now: Instant) {
        if let Some(window) = self.window.get()
            && window.revision() == 0
            && window.is_empty()
            && window.paused_for(now).is_none()
        {
            *self = Self::new(window.scanned());
        }
    }
}

impl Deref for LazyWindow {
    type Target = Events;

    fn deref(&self) -> &Events {
        (self.window).get_or_init(|| Box::new(Window::new(self.scanned)))
    }
}

impl DerefMut for LazyWindow {
    fn deref_mut(&mut self) -> &mut Events {
        let _allocated: &Events = self;
        self.window.get_mut().expect("it has just been allocated")
    }
}
