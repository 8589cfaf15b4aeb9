//! What became of every row: read = used + dropped by each rule + malformed.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::read::Reject;

/// Distinct unknown actions that a report names. A column of free text has no end of them.
const MAX_NAMED: usize = 200;

/// Which column played which role.
pub type Mapping = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Account {
    pub read: u64,
    pub used: u64,
    pub dropped: BTreeMap<String, u64>,
    pub malformed: u64,
    /// Each distinct choice of columns among the files.
    pub columns: BTreeSet<Mapping>,
    /// What each action name in the log was taken for.
    pub actions: BTreeMap<String, String>,
    /// Rows for each action name that has no weight.
    pub unknown_actions: BTreeMap<String, u64>,
}

impl Account {
    pub fn drop_rows(&mut self, rule: &str, count: u64) {
        if count > 0 {
            *self.dropped.entry(rule.to_owned()).or_default() += count;
        }
    }

    pub(super) fn unknown_action(&mut self, name: &str, count: u64) {
        let is_named = self.unknown_actions.len() < MAX_NAMED || self.unknown_actions.contains_key(name);
        *self.unknown_actions.entry(if is_named { name } else { "(others)" }.to_owned()).or_default() += count;
    }

    pub fn merge(&mut self, other: Account) {
        self.read += other.read;
        self.used += other.used;
        self.malformed += other.malformed;
        other.dropped.iter().for_each(|(rule, &count)| self.drop_rows(rule, count));
        other.unknown_actions.iter().for_each(|(name, &count)| self.unknown_action(name, count));
        self.columns.extend(other.columns);
        self.actions.extend(other.actions);
    }
}

/// One worker's share of one file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FileAccount {
    pub source: usize,
    pub name: String,
    pub share: usize,
    pub rows: u64,
    /// Lines in the share, by which later shares' line numbers are off.
    pub lines: u64,
    pub malformed: u64,
    pub rejects: Vec<Reject>,
}
