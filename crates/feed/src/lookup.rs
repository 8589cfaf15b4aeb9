//! All that is known of one user or one item, for the dashboard. It records nothing.

use recoflow_data::time;
use recoflow_ranking::{Person, Reasons, Visit};
use serde_json::{Value, json};

use crate::api::{ListRequest, Listed};
use crate::visitor::{Kind, Visitor};
use crate::{Result, Service, Snapshot, limits, profile};

const HISTORY: usize = 100;
const LISTED: u32 = 12;

fn named(snapshot: &Snapshot, id: &str) -> Value {
    let item = snapshot.ranker.find(id).map(|item| snapshot.ranker.item(item));
    json!({"id": id, "title": item.map(|item| &item.title), "category": item.and_then(|item| item.categories.first())})
}

fn history(snapshot: &Snapshot, person: &Person) -> Vec<Value> {
    let mut visits = person.visits().to_vec();
    visits.sort_by(|a, b| a.age.total_cmp(&b.age));
    let entry = |visit: &Visit| json!({"item": named(snapshot, snapshot.ranker.id(visit.item)), "rating": visit.rating, "age": visit.age});
    visits.iter().take(HISTORY).map(entry).collect()
}

impl Service {
    pub(crate) async fn look_up_user(&self, user: &str) -> Result<Value> {
        let (visitor, profile) =
            Visitor::read(self, user, Kind::Personal, Some(&profile::key(&self.shelf, user))).await?;
        let (person, snapshot) = (visitor.person().await?.unwrap_or_default(), &visitor.snapshot);
        let list =
            self.recommend(&ListRequest { user: Some(user.into()), count: Some(LISTED), ..Default::default() }).await?;
        let explained = |Listed { id, source, .. }: &Listed| {
            let Reasons { because, features, .. } =
                snapshot.ranker.find(id).map(|item| snapshot.ranker.explain(&person, item)).unwrap_or_default();
            let because = Vec::from_iter(because.iter().map(|own| named(snapshot, &own.item)));
            json!({"item": named(snapshot, id), "source": source, "because": because, "features": features})
        };
        Ok(json!({
            "has_list": visitor.has_list(),
            "is_live": visitor.fresh.is_some(),
            "segment": person.segment,
            "profile": profile.as_deref().map(profile::decode).transpose()?,
            "variant": list.variant,
            "visited": person.visits().len(),
            "history": history(snapshot, &person),
            "recommended": Vec::from_iter(list.items.iter().map(explained)),
        }))
    }

    pub(crate) async fn look_up_item(&self, item: &str) -> Result<Value> {
        let request =
            ListRequest { item: Some(limits::id("item", item)?.into()), count: Some(LISTED), ..Default::default() };
        let (similar, snapshot) = (self.similar(&request).await?, self.watcher.snapshot());
        let listed = |Listed { id, source, .. }: &Listed| json!({"item": named(&snapshot, id), "source": source});
        Ok(json!({
            "details": snapshot.details(item),
            "is_hidden": snapshot.hidden.contains(item),
            "is_offered": snapshot.offers(item, None, time::now()),
            "similar": Vec::from_iter(similar.items.iter().filter(|_| !similar.degraded).map(listed)),
        }))
    }
}
