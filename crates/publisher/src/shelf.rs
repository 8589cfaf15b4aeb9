//! One shop's keys in a store.

use std::path::Path;
use std::sync::Arc;

use futures_util::future::try_join;
use recoflow_data::hash_id;

use crate::store::{Cursor, Store};
use crate::{Error, Key, Op, Patience, Reply, Result, Subject};

pub const DEFAULT_PREFIX: &str = "recoflow";

/// Clones share their connections. The async methods work on any tokio runtime, and through [`crate::wait`] anywhere.
#[derive(Clone)]
pub struct Shelf {
    pub(crate) store: Store,
    /// The prefix and a colon.
    pub(crate) scope: Arc<str>,
    pub(crate) patience: Patience,
}

/// The number in a generation's name, or in a key that starts with it.
pub(crate) fn number_in(name: &str) -> Option<u64> {
    name.strip_prefix('g')?.split(':').next()?.parse().ok()
}

impl Shelf {
    /// `url` is a Redis URL, or `embedded` for the store in `folder`. Blocks until the store has answered.
    pub fn open(url: &str, folder: &Path, prefix: &str) -> Result<Shelf> {
        // A part such as `g7` would be taken for a generation of the shop whose prefix comes before it.
        let is_valid = |(i, part): (usize, &str)| {
            let is_plain = part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte));
            is_plain && !part.is_empty() && (i == 0 || number_in(part).is_none())
        };
        if prefix.len() > 200 || !prefix.split(':').enumerate().all(is_valid) {
            let rule = "up to 200 letters, digits, `_`, `.` and `-`, in parts joined by `:` of which none is like `g7`";
            return Err(Error::Settings(format!("the `prefix` must be {rule}")));
        }
        Ok(Shelf { store: Store::open(url, folder)?, scope: format!("{prefix}:").into(), patience: Patience::LONG })
    }

    /// The same shelf with other limits than [`Patience::LONG`].
    pub fn with_patience(&self, patience: Patience) -> Shelf {
        Shelf { patience, ..self.clone() }
    }

    /// Where the store is, without any secret.
    pub fn describe(&self) -> String {
        self.store.describe()
    }

    pub fn is_embedded(&self) -> bool {
        matches!(self.store, Store::Embedded(_))
    }

    /// Runs operations together, and gives a reply for each. Those on one key run in their order.
    ///
    /// Only an [`Op::Guarded`] is atomic: after an error, any of the others may have been applied, but none twice.
    pub async fn run(&self, ops: Vec<Op>) -> Result<Vec<Reply>> {
        if ops.is_empty() { Ok(Vec::new()) } else { self.store.run(ops, self.patience).await }
    }

    /// [`Self::run`] for a fixed number of operations.
    pub async fn each<const N: usize>(&self, ops: [Op; N]) -> Result<[Reply; N]> {
        let mut replies = self.run(ops.into()).await?.into_iter();
        Ok(std::array::from_fn(|_| replies.next().unwrap_or_default()))
    }

    pub async fn one(&self, op: Op) -> Result<Reply> {
        self.each([op]).await.map(|[reply]| reply)
    }

    pub async fn get(&self, key: Key) -> Result<Option<Vec<u8>>> {
        self.one(Op::Get(key)).await.map(Reply::bytes)
    }

    /// Passes the keys that begin with the prefix and `start` to `each`, a few at a time. A key may come twice.
    /// Redis looks at all its keys for this, so it is for upkeep only.
    pub async fn scan(&self, start: &str, mut each: impl AsyncFnMut(Vec<Key>) -> Result<()>) -> Result<()> {
        let (start, mut cursor) = ([&self.scope, start].concat(), Cursor::default());
        let mut keys = Vec::new();
        while !cursor.is_done {
            // The server looks for the next keys while these are dealt with.
            keys = try_join(self.store.scan(&start, &mut cursor, self.patience), each(keys)).await?.0;
        }
        each(keys).await
    }

    /// `prefix:NAME`, for a name that the program chooses. With a `:` in it, it could be a key of another prefix.
    pub fn key(&self, name: &str) -> Key {
        debug_assert!(!name.contains(':'));
        Key::new(&[&self.scope], name)
    }

    /// `prefix:{HASH}:KIND:ID`, for a `kind` that the program chooses, without a `:`, and any id.
    /// The keys of one id lie in one slot of a cluster, so a guarded write can change them together.
    pub fn key_for(&self, kind: &str, id: &str) -> Key {
        Key::new(&[&self.scope, &format!("{{{:016x}}}:", hash_id(id)), kind, ":"], id)
    }

    /// Holds the name of the live generation.
    pub fn current_key(&self) -> Key {
        self.key("current")
    }

    /// A set of the items that were taken down.
    pub fn hidden_key(&self) -> Key {
        self.key("hidden")
    }

    /// `prefix:G:SUBJECT:ID`.
    pub fn list_key(&self, generation: &str, subject: Subject, id: &str) -> Key {
        Key::new(&[&self.scope, generation, ":", subject.word(), ":"], id)
    }

    pub fn hot_key(&self, generation: &str) -> Key {
        Key::new(&[&self.scope, generation, ":"], "hot")
    }

    pub(crate) fn summary_key(&self, generation: &str) -> Key {
        Key::new(&[&self.scope, generation, ":"], "meta")
    }

    /// All that a generation may hold about a user.
    pub fn user_keys(&self, generation: &str, user: &str) -> impl Iterator<Item = Key> {
        Subject::ALL
            .into_iter()
            .filter(|subject| subject.is_user())
            .map(move |subject| self.list_key(generation, subject, user))
    }
}
