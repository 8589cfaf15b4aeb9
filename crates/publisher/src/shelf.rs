//! One shop's keys in a store, and reading its live lists as its own backend would.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::{EmbeddedStore, Error, Key, RedisStore, Result, Store, Subject};

pub const DEFAULT_PREFIX: &str = "recoflow";

pub(crate) const FORMAT: u32 = 1;

/// What a generation says about itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Summary {
    pub format: u32,
    pub generation: String,
    /// Milliseconds since 1970.
    pub published: i64,
    pub users: usize,
    pub similar: usize,
    pub hot: usize,
    /// The generation that was live before, which is kept.
    pub previous: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Served {
    pub generation: String,
    /// `user`, or `hot` for someone without a list.
    pub source: &'static str,
    pub items: Vec<String>,
}

pub struct Shelf {
    pub(crate) store: Box<dyn Store>,
    /// The prefix and a colon.
    pub(crate) scope: String,
}

/// The number in a generation's name, or in a key that starts with it.
pub(crate) fn number_in(name: &[u8]) -> Option<u64> {
    std::str::from_utf8(name.strip_prefix(b"g")?.split(|&byte| byte == b':').next()?).ok()?.parse().ok()
}

impl Shelf {
    /// `url` is a Redis URL, or `embedded` for the store in `folder`.
    pub fn open(url: &str, folder: &Path, prefix: &str) -> Result<Shelf> {
        match url.split_once("://") {
            None if url == "embedded" => Shelf::new(Box::new(EmbeddedStore::open(folder)?), prefix),
            Some(("redis" | "valkey" | "redis+unix" | "unix", _)) => {
                Shelf::new(Box::new(RedisStore::open(url)?), prefix)
            }
            _ => Err(Error::Settings("the store must be `embedded` or a URL such as redis://127.0.0.1:6379".into())),
        }
    }

    pub fn new(store: Box<dyn Store>, prefix: &str) -> Result<Shelf> {
        // A part such as `g7` would be taken for a generation of the shop whose prefix comes before it.
        let is_valid = |(i, part): (usize, &str)| {
            let is_plain = part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte));
            is_plain && !part.is_empty() && (i == 0 || number_in(part.as_bytes()).is_none())
        };
        if prefix.len() > 200 || !prefix.split(':').enumerate().all(is_valid) {
            let rule = "up to 200 letters, digits, `_`, `.` and `-`, in parts joined by `:` of which none is like `g7`";
            return Err(Error::Settings(format!("the `prefix` must be {rule}")));
        }
        Ok(Shelf { store, scope: format!("{prefix}:") })
    }

    pub fn describe(&self) -> String {
        self.store.describe()
    }

    pub(crate) fn key<'a>(&'a self, name: &'a str) -> Key<'a> {
        Key { scope: &self.scope, name }
    }

    /// The scope of a generation's own keys, or of its lists for a kind of subject.
    pub(crate) fn scope_of(&self, generation: &str, subject: Option<Subject>) -> String {
        format!(
            "{}{generation}:{}",
            self.scope,
            subject.map(|subject| format!("{}:", subject.word())).unwrap_or_default()
        )
    }

    /// The name of the live generation.
    pub fn current(&self) -> Result<Option<String>> {
        self.store.get(self.key("current"))
    }

    fn json<T: serde::de::DeserializeOwned>(
        &self,
        generation: &str,
        subject: Option<Subject>,
        name: &str,
    ) -> Result<Option<T>> {
        let scope = self.scope_of(generation, subject);
        let unreadable = |e| Error::Unreadable(format!("{scope}{name} was not written by this release: {e}"));
        self.store
            .get(Key { scope: &scope, name })?
            .map(|json| serde_json::from_str(&json).map_err(unreadable))
            .transpose()
    }

    /// Reads from the live generation, and again if publishes removed that meanwhile.
    fn live<T>(&self, read: impl Fn(&str) -> Result<Option<T>>) -> Result<Option<T>> {
        let mut current = self.current()?;
        while let Some(generation) = current {
            let found = read(&generation)?;
            current = self.current()?;
            if current.as_ref() == Some(&generation) {
                let gone = || {
                    Error::Unreadable(format!("the live generation {generation} is missing from {}", self.describe()))
                };
                return found.ok_or_else(gone).map(Some);
            }
        }
        Ok(None)
    }

    /// Nothing before the first publish.
    pub fn status(&self) -> Result<Option<Summary>> {
        self.live(|generation| self.json(generation, None, "meta"))
    }

    /// A user's own list or else the hot list. Nothing before the first publish.
    pub fn list_for(&self, user: &str) -> Result<Option<Served>> {
        self.live(|generation| {
            let served = |source, items| Served { generation: generation.to_owned(), source, items };
            let is_possible = user.len() <= recoflow_data::MAX_ID_BYTES;
            match is_possible.then(|| self.json(generation, Some(Subject::User), user)).transpose()?.flatten() {
                Some(items) => Ok(Some(served("user", items))),
                None => Ok(self.json(generation, None, "hot")?.map(|items| served("hot", items))),
            }
        })
    }
}
