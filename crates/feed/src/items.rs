//! An item's details, and changes to the catalogue.

use recoflow_data::time;
use recoflow_publisher::Op;
use serde_json::{Value, json};

use crate::api::{Details, ItemChange};
use crate::watch::changes::{ADDED, DELETED, FIELDS, announce, field, hash_key};
use crate::{Error, Result, Service, limits};

/// From 1900 to 9999.
const TIMES: std::ops::Range<i64> = -2_208_988_800_000..253_402_207_200_000;

impl Service {
    pub fn item(&self, id: &str) -> Result<Details> {
        let snapshot = self.watcher.snapshot();
        let details = snapshot.details(limits::id("item", id)?).filter(|_| !snapshot.hidden.contains(id));
        details.ok_or_else(|| Error::NotFound("the catalogue has no such item".into()))
    }

    pub async fn change_item(&self, change: ItemChange) -> Result<()> {
        limits::size("an item", prost::Message::encoded_len(&change), limits::MAX_ITEM)?;
        let ItemChange { item, title, text, tags, categories, parent_category, published, expires, available, hidden } =
            change;
        limits::id("item", &item)?;
        if published.iter().chain(&expires).any(|time| !TIMES.contains(time)) {
            return Err(Error::Invalid("`published` and `expires` must be times from 1900 to 9999".into()));
        }
        self.require_store()?;
        let (shelf, hash) = (&self.shelf, hash_key(&self.shelf));
        let marks = [ADDED, DELETED].map(|name| Op::GetField(hash.clone(), field(name, &item)));
        let [was_added, was_deleted] = shelf.each(marks).await?.map(|reply| reply.bytes().is_some());

        let time = |time: i64| json!(Some(time).filter(|time| *time != 0));
        let values: [Option<Value>; FIELDS.len()] = [
            title.map(Value::from),
            text.map(Value::from),
            tags.map(|tags| tags.names.into()),
            categories.map(|categories| categories.names.into()),
            parent_category.map(Value::from),
            published.map(time),
            expires.map(time),
            available.map(Value::from),
            None,
        ];
        let mut changes =
            Vec::from_iter(FIELDS.into_iter().zip(values).filter_map(|(name, value)| Some((name, value?))));
        // Hiding an item, or bringing it back, does not add it to the catalogue.
        if !was_added && (hidden.is_none() || !changes.is_empty()) {
            changes.push((ADDED, time::now().into()));
        }
        let set =
            |(name, value): (&str, Value)| Op::SetField(hash.clone(), field(name, &item), value.to_string().into());
        let mut ops = Vec::from_iter(changes.into_iter().map(set));
        match hidden.or(was_deleted.then_some(false)) {
            Some(true) => ops.push(Op::AddMember(shelf.hidden_key(), item.clone())),
            Some(false) => ops.push(Op::RemoveMember(shelf.hidden_key(), item.clone())),
            None => {}
        }
        ops.push(Op::DeleteField(hash, field(DELETED, &item)));
        self.apply_change(&item, ops).await
    }

    /// Unlike hiding, deleting drops the item's changes, and putting the item again undoes it.
    pub async fn delete_item(&self, item: &str) -> Result<()> {
        limits::id("item", item)?;
        self.require_store()?;
        let hash = hash_key(&self.shelf);
        let mut ops = vec![Op::AddMember(self.shelf.hidden_key(), item.to_owned())];
        ops.extend(FIELDS.map(|name| Op::DeleteField(hash.clone(), field(name, item))));
        ops.push(Op::SetField(hash, field(DELETED, item), b"true".into()));
        self.apply_change(item, ops).await
    }

    async fn apply_change(&self, item: &str, ops: Vec<Op>) -> Result<()> {
        let (shelf, announcement) = (self.shelf.clone(), announce(&self.shelf, item));
        // A task of its own, so that a caller who hangs up leaves no change unannounced.
        let write = tokio::spawn(async move {
            shelf.run(ops).await?;
            shelf.one(announcement).await
        });
        write.await.map_err(|e| Error::Failed(e.to_string()))??;
        self.watcher.notice_change().await;
        Ok(())
    }
}
