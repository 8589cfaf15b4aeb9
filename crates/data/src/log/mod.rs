//! Behaviour logs: rows become events, events add up to tallies, and a tally gives a rating.

mod account;
mod actions;
mod arithmetic;
mod events;
mod filter;
mod messages;
mod names;
mod parser;
mod rater;
mod reader;
pub mod roles;
mod rule;
mod tally;
mod usual;

pub use account::{Account, FileAccount, Mapping};
pub use actions::{Action, Actions};
pub use events::{Events, NO_TIME};
pub(crate) use filter::Filter;
pub use messages::{Arrival, Arrivals, MessageReader};
pub use rater::{Rater, run_ends};
pub use reader::{Log, LogReader, PinnedSource};
pub use rule::{Damping, RatingSettings, Rule};
pub use tally::{Deed, Tally};
