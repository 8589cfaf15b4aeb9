//! The contract that every store keeps. All that is built on a store is written once, above it.

use recoflow_data::Ids;

use crate::Result;

/// A key is its scope and its name, joined. Only the name may be text from a log.
#[derive(Clone, Copy, Debug)]
pub struct Key<'a> {
    pub scope: &'a str,
    pub name: &'a str,
}

pub trait Store: Send + Sync {
    /// Where the store is, without any secret.
    fn describe(&self) -> String;

    fn get(&self, key: Key<'_>) -> Result<Option<String>>;

    /// Sets the key of each name to the value beside it. What was acknowledged, every other process can read.
    fn put(&self, scope: &str, names: &Ids, values: &Ids) -> Result<()>;

    /// How many of the names have a value.
    fn count(&self, scope: &str, names: &Ids) -> Result<usize>;

    /// Sets a key in one atomic step if it still has the `expected` value, and returns whether it did.
    fn compare_and_set(&self, key: Key<'_>, expected: Option<&str>, value: &str) -> Result<bool>;

    /// Deletes the keys whose scope starts with `start`, and whose rest `doomed` accepts, a few at a time.
    /// Only the part of that rest which lies in the scope is sure to be as it was written.
    fn delete_where(&self, start: &str, doomed: &dyn Fn(&[u8]) -> bool) -> Result<()>;
}
