//! Changes to the catalogue, which outlast generations.
//!
//! A hash holds each changed field of each item by itself, so two changes never overwrite each other's other fields,
//! and a retrain still brings in the fields that nobody changed. A stream names the items as they change, so that a
//! watcher reads only those again.

use std::collections::BTreeMap;

use recoflow_data::catalog::Item;
use recoflow_publisher::{EntryId, Key, Op, Shelf};
use recoflow_ranking::Ranker;
use serde_json::{Map, Value};

use crate::{Error, Result};

/// Those of [`Item`], and when the item was first put, for one that has no other time.
pub const FIELDS: [&str; 9] =
    ["title", "text", "tags", "categories", "parent_category", "published", "expires", "available", ADDED];
pub const ADDED: &str = "added";
/// Marks an item that is hidden only because it was deleted.
pub const DELETED: &str = "deleted";

/// A watcher that is this far behind reads the whole hash. The stream is longer, so no change can be missed.
const BEHIND: usize = 1000;
const KEPT: usize = 2 * BEHIND;

pub fn hash_key(shelf: &Shelf) -> Key {
    shelf.key("catalogue")
}

pub fn stream_key(shelf: &Shelf) -> Key {
    shelf.key("catalogue.changes")
}

pub fn field(name: &str, item: &str) -> String {
    format!("{name}:{item}")
}

/// It must follow the change that it announces.
pub fn announce(shelf: &Shelf, item: &str) -> Op {
    Op::Append { key: stream_key(shelf), value: item.into(), cap: Some(KEPT) }
}

#[derive(Clone, Default)]
pub struct Changes {
    /// Nothing until the whole hash has been read.
    cursor: Option<EntryId>,
    by_item: BTreeMap<String, Map<String, Value>>,
}

impl Changes {
    pub fn len(&self) -> usize {
        self.by_item.len()
    }

    /// Returns whether there may be anything new.
    pub async fn catch_up(&mut self, shelf: &Shelf) -> Result<bool> {
        let news = match self.cursor {
            Some(id) => Some(shelf.one(Op::After { key: stream_key(shelf), id, count: BEHIND }).await?.entries()),
            None => None,
        };
        let Some(news) = news.filter(|news| news.len() < BEHIND) else {
            let cursor = shelf.one(Op::last(stream_key(shelf))).await?.id().unwrap_or(EntryId::MIN);
            let fields = shelf.one(Op::Fields(hash_key(shelf))).await?.fields();
            self.by_item.clear();
            fields.iter().try_for_each(|(field, json)| self.insert(field, json))?;
            self.cursor = Some(cursor);
            return Ok(true);
        };
        let items = Vec::from_iter(news.iter().map(|entry| String::from_utf8_lossy(&entry.value)));
        let fields = Vec::from_iter(items.iter().flat_map(|item| FIELDS.map(|name| field(name, item))));
        let values =
            shelf.run(fields.iter().map(|field| Op::GetField(hash_key(shelf), field.clone())).collect()).await?;
        items.iter().for_each(|item| drop(self.by_item.remove(&**item)));
        for (field, value) in fields.iter().zip(values) {
            value.bytes().map_or(Ok(()), |json| self.insert(field, &json))?;
        }
        self.cursor = news.last().map(|entry| entry.id).or(self.cursor);
        Ok(!news.is_empty())
    }

    fn insert(&mut self, field: &str, json: &[u8]) -> Result<()> {
        if let Some((name, item)) = field.split_once(':').filter(|(name, _)| FIELDS.contains(name)) {
            let value = serde_json::from_slice(json).map_err(|e| Error::unreadable("a change of an item", e))?;
            self.by_item.entry(item.to_owned()).or_default().insert(name.to_owned(), value);
        }
        Ok(())
    }

    /// The changed items. `before` gives each as it would be without them, if it is known.
    fn items(&self, before: impl Fn(&str) -> Option<Item>) -> Result<Vec<(String, Item)>> {
        let changed = |(id, changes): (&String, &Map<String, Value>)| {
            let mut fields = before(id)
                .map_or_else(|| Ok(serde_json::json!({"published": changes.get(ADDED)})), serde_json::to_value)?;
            changes.iter().for_each(|(name, value)| fields[name] = value.clone());
            Ok((id.clone(), serde_json::from_value::<Item>(fields)?))
        };
        let items: serde_json::Result<Vec<_>> = self.by_item.iter().map(changed).collect();
        items.map_err(|e| Error::unreadable("a change of an item", e))
    }

    pub fn apply(&self, ranker: &Ranker) -> Result<Ranker> {
        let items = self.items(|id| Some(ranker.item(ranker.find(id)?).clone()))?;
        Ok(if items.is_empty() { ranker.clone() } else { ranker.with_items(&items) })
    }
}

/// The items that were changed through the service, for a run. `before` gives each as the item table has it.
pub async fn changed_items(shelf: &Shelf, before: impl Fn(&str) -> Item) -> Result<Vec<(String, Item)>> {
    let mut changes = Changes::default();
    changes.catch_up(shelf).await?;
    changes.items(|id| Some(before(id)))
}
