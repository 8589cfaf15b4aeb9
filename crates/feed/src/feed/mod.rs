//! The feed: new pages off a user's queues, and earlier pages from their history.

pub mod records;
pub mod state;

use recoflow_data::{hash_id, time};
pub use records::Turns;
use records::{MAX_TRIES, Records, contended, head_key};
use state::{Page, Queue};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::api::{self, ListRequest, PageRequest};
use crate::experiments::{Arm, Mint, Trial};
use crate::gathering::Gathering;
use crate::listing::Listing;
use crate::service::present;
use crate::settings::length;
use crate::visitor::{Kind, Visitor};
use crate::{Error, Result, Service, Snapshot, limits};

/// The items that a queue is filled with, at least.
const REFILL: usize = 100;

/// A timestamp of the last so many milliseconds may well be a caller's way to ask for a new page.
const ABOUT_NOW: i64 = 10_000;

/// A request that has been checked.
struct Call<'a> {
    user: &'a str,
    kind: Kind,
    category: Option<&'a str>,
    /// Stands for the kind and the category.
    channel: u32,
    count: usize,
    retry: Option<u64>,
    arm: Option<Arm<'a>>,
    details: bool,
}

enum Step {
    Answered(api::Page),
    /// Another request for the user came first.
    Overtaken,
}

impl Service {
    pub async fn page(&self, request: &PageRequest) -> Result<api::Page> {
        let call = self.check(request)?;
        let key = head_key(&self.shelf, call.user);
        let _turn = self.turns.wait(call.user).await;
        for _ in 0..MAX_TRIES {
            let (visitor, head) = match Visitor::read(self, call.user, call.kind, Some(&key)).await {
                Ok(found) => found,
                // The hot list is no stand-in for history.
                Err(error) if request.timestamp.is_some_and(|until| until < time::now() - ABOUT_NOW) => {
                    return Err(error);
                }
                Err(error) => return self.degraded_page(&call, error),
            };
            let mut records = Records::new(&self.shelf, call.user, key.clone(), head)?;
            let retried = call.retry.and_then(|key| records.head.page_of_retry(key));
            if let Some(until) = retried.or(request.timestamp) {
                records.read_ledger().await?;
                if until <= records.latest(call.channel, i64::MAX) {
                    return self.earlier_page(&call, &records, &visitor.snapshot, until).await;
                }
            }
            if let Step::Answered(page) = self.new_page(&call, records, &visitor).await? {
                return Ok(page);
            }
        }
        Err(contended())
    }

    fn check<'a>(&'a self, request: &'a PageRequest) -> Result<Call<'a>> {
        let (user, count) = (limits::id("user", &request.user)?, limits::count(request.count)?);
        let name =
            limits::id("channel", request.channel.as_deref().filter(|name| !name.is_empty()).unwrap_or("personal"))?;
        let (kind, category) = match Kind::named(name) {
            Some(kind) => (kind, None),
            None => (Kind::Personal, Some(name.strip_prefix("category:").unwrap_or(name))),
        };
        if request.timestamp.is_some_and(i64::is_negative) {
            return Err(Error::Invalid("`timestamp` must be milliseconds since 1970".into()));
        }
        let channel =
            xxh3_64_with_seed(category.unwrap_or(name).trim().to_lowercase().as_bytes(), category.is_some().into())
                as u32;
        let key = request.idempotency_key.as_deref().map(|key| limits::id("idempotency_key", key)).transpose()?;
        let retry = key.map(|key| xxh3_64_with_seed(key.as_bytes(), channel.into()));
        let arm = self.experiments.assign(user, kind);
        Ok(Call { user, kind, category, channel, count, retry, arm, details: request.details })
    }

    async fn new_page(&self, call: &Call<'_>, mut records: Records<'_>, visitor: &Visitor<'_>) -> Result<Step> {
        let (snapshot, now, experiment) = (&*visitor.snapshot, time::now(), call.arm.map_or(0, |arm| arm.fingerprint));
        let published = snapshot.summary.as_ref().map_or(0, |summary| summary.published);
        let made_from =
            [hash_id(&snapshot.generation) as i64, published, visitor.fresh.as_ref().map_or(0, |fresh| fresh.stamp)];
        let basis = xxh3_64_with_seed(made_from.map(i64::to_le_bytes).as_flattened(), experiment);
        let take = |queue: &mut Queue| queue.items.take(call.count, |id| snapshot.offers(id, call.category, now));

        let waiting = records.head.remove_queue(call.channel).filter(|queue| queue.basis == basis);
        let waiting = waiting.map(|mut queue| (take(&mut queue), queue)).filter(|(items, _)| items.len() == call.count);
        let (items, queue) = match waiting {
            Some(found) => found,
            // What was left in the queue has not been shown, so it is gathered again.
            None => {
                records.read_ledger().await?;
                let shown = records.head.shown(&records.ledger, now - length(self.settings.repeat_after));
                let mut gathering = Gathering::new(snapshot, call.category, call.count, now).for_queue(shown, REFILL);
                visitor.gather(&mut gathering, call.arm.map(|arm| arm.variant), true).await?;
                let latest = records.latest(call.channel, i64::MAX);
                let mut queue = Queue { channel: call.channel, basis, latest, items: gathering.items };
                (take(&mut queue), queue)
            }
        };
        let previous = queue.latest;
        if items.is_empty() {
            return Ok(Step::Answered(self.answer(call, None, previous, snapshot)));
        }

        let trials = call.arm.map(|arm| {
            let before = arm.trial(records.head.trial.take());
            let after: &mut Trial = records.head.trial.insert(before.clone());
            items.iter().for_each(|(_, origin)| after.expose(origin));
            (arm, before, after.clone())
        });
        let page = records.head.show(items, queue, experiment, call.retry, now);
        if !records.write(&self.settings, now).await? {
            return Ok(Step::Overtaken);
        }
        let answer = self.answer(call, Some(&page), previous, snapshot);
        if let Some((arm, before, after)) = trials {
            self.experiments.note(&before, &after);
            self.log_exposure(call.user, arm, page.time, &answer.items).await;
        }
        Ok(Step::Answered(answer))
    }

    async fn earlier_page(
        &self,
        call: &Call<'_>,
        records: &Records<'_>,
        snapshot: &Snapshot,
        until: i64,
    ) -> Result<api::Page> {
        let now = time::now();
        let page = records.page(call.channel, until).await?;
        let Some(mut page) = page.filter(|page| page.time > now - length(self.settings.keep_pages)) else {
            return Ok(self.answer(call, None, 0, snapshot));
        };
        page.items = page.items.iter().filter(|(id, _)| snapshot.offers(id, None, now)).collect::<Listing>();
        Ok(self.answer(call, Some(&page), records.latest(call.channel, page.time - 1), snapshot))
    }

    fn answer(&self, call: &Call<'_>, page: Option<&Page>, previous: i64, snapshot: &Snapshot) -> api::Page {
        let items = |page: &Page| {
            present(&page.items, snapshot, Some((Mint::new(call.user, page.experiment), page.time)), call.details)
        };
        let arm = call.arm.filter(|arm| page.is_none_or(|page| page.experiment == arm.fingerprint));
        api::Page {
            items: page.map(items).unwrap_or_default(),
            timestamp: page.map_or(0, |page| page.time),
            previous: if previous > time::now() - length(self.settings.keep_pages) { previous } else { 0 },
            variant: arm.map(|arm| arm.variant.name.clone()),
            degraded: false,
        }
    }

    fn degraded_page(&self, call: &Call<'_>, error: Error) -> Result<api::Page> {
        let (count, category) = (Some(call.count as u32), call.category.map(str::to_owned));
        let list = self
            .or_degraded(Err(error), &ListRequest { count, category, details: call.details, ..Default::default() })?;
        Ok(api::Page { items: list.items, degraded: true, ..Default::default() })
    }
}
