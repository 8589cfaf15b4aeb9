//! Whose lists are still to be refreshed.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashSet;

/// Users in the order in which they began to wait, each once.
#[derive(Default)]
pub(super) struct Queue {
    order: VecDeque<Arc<str>>,
    waiting: HashSet<Arc<str>>,
}

impl Queue {
    pub fn is_empty(&self) -> bool {
        self.order.is_empty()
    }

    pub fn push(&mut self, user: &str) {
        if !self.waiting.contains(user) {
            let user = Arc::<str>::from(user);
            self.waiting.insert(Arc::clone(&user));
            self.order.push_back(user);
        }
    }

    pub fn take(&mut self, most: usize) -> impl Iterator<Item = Arc<str>> {
        self.order.drain(..most.min(self.order.len())).inspect(|user| _ = self.waiting.remove(user))
    }
}
