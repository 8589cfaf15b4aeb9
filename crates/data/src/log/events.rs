//! A block of events, column by column.

use super::Action;
use crate::read::Span;

/// The time of an event from a log without times. It counts as happening at the as-of time.
pub const NO_TIME: i64 = -(1 << 54);

#[derive(Debug, Default)]
pub struct Events {
    pub text: Vec<u8>,
    /// These two are pieces of `text`.
    pub users: Vec<Span>,
    pub items: Vec<Span>,
    pub times: Vec<i64>,
    pub actions: Vec<Action>,
    /// The quantities, or the ratings.
    pub amounts: Vec<f32>,
    /// A hash of each event's id, or zero where it has none. Empty if the log has no ids.
    pub ids: Vec<u64>,
    /// Of streamed events only: each one's line, and its action as spelled there.
    pub(super) lines: Vec<(u64, Span)>,
}

impl Events {
    pub(super) fn retain(&mut self, kept: &[bool]) {
        use crate::read::retain;
        retain(&mut self.users, kept);
        retain(&mut self.items, kept);
        retain(&mut self.times, kept);
        retain(&mut self.actions, kept);
        retain(&mut self.amounts, kept);
        retain(&mut self.ids, kept);
        retain(&mut self.lines, kept);
    }
}
