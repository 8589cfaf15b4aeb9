//! Where posted events go. The service takes them in, and leaves storing them to an [`Intake`].

use std::collections::BTreeMap;

use futures_util::future::BoxFuture;

/// An event as it was posted. Its ids are not empty, and within the limit of length.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Event {
    pub user: String,
    pub item: String,
    pub action: String,
    /// Milliseconds since 1970. Without it, the event happened now.
    pub time: Option<i64>,
    pub event_id: Option<String>,
    pub quantity: Option<f64>,
    pub rating: Option<f64>,
    /// Every further field, as text, for filters.
    pub fields: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Recorded {
    pub stored: usize,
    /// By a filter, or for an action that has no weight.
    pub dropped: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum IntakeError {
    /// None of the events was stored. The reason goes to the caller.
    #[error("{0}")]
    Invalid(String),
    #[error("events arrive faster than they can be handled")]
    Overloaded,
    #[error("{0}")]
    Unavailable(String),
}

pub trait Intake: Send + Sync {
    /// Returns once the events are stored.
    fn record(&self, events: Vec<Event>) -> BoxFuture<'_, Result<Recorded, IntakeError>>;

    /// Removes the user's events from wherever the intake keeps them.
    fn forget<'a>(&'a self, user: &'a str) -> BoxFuture<'a, Result<(), IntakeError>>;
}
