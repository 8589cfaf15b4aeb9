//! One user as the live generation knows them, and gathering items for them: from their stored list while that lasts,
//! and then from the ranker.

use std::borrow::Cow;
use std::sync::Arc;

use foldhash::HashSet;
use recoflow_publisher::{Key, Op, Subject};
use recoflow_ranking::{Ask, Fresh, Person, Pick, Recent, Source};
use serde::Deserialize;

use crate::listing::{Listing, Origin};
use crate::{Error, Result, Service, Snapshot, Variant, limits, profile};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Personal,
    Hot,
    /// What a frequent visitor comes back for, seen or not.
    Frequent,
}

impl Kind {
    pub fn named(name: &str) -> Option<Kind> {
        [("personal", Kind::Personal), ("hot", Kind::Hot), ("frequent", Kind::Frequent)]
            .into_iter()
            .find_map(|(known, kind)| (known == name).then_some(kind))
    }
}

/// A list in the making.
pub struct Gathering<'a> {
    pub items: Listing,
    snapshot: &'a Snapshot,
    category: Option<&'a str>,
    skip: HashSet<&'a str>,
    /// So many are needed now.
    need: usize,
    /// So many are taken if they come at no further cost. Whoever uses those must check them again.
    room: usize,
    is_feed: bool,
    now: i64,
}

/// A stored list, whose ids are borrowed unless they have escapes.
#[derive(Deserialize)]
pub struct StoredId<'a>(#[serde(borrow)] pub Cow<'a, str>);

pub fn parse_list(json: &[u8]) -> Result<Vec<StoredId<'_>>> {
    let text = std::str::from_utf8(json).map_err(|e| Error::unreadable("a list", e))?;
    serde_json::from_str(text).map_err(|e| Error::unreadable("a list", e))
}

impl<'a> Gathering<'a> {
    pub fn new(snapshot: &'a Snapshot, category: Option<&'a str>, need: usize, now: i64) -> Gathering<'a> {
        Gathering {
            items: Listing::default(),
            snapshot,
            category,
            skip: HashSet::default(),
            need,
            room: need,
            is_feed: false,
            now,
        }
    }

    pub fn for_queue(self, shown: HashSet<&'a str>, room: usize) -> Gathering<'a> {
        Gathering { skip: shown, room: room.max(self.need), is_feed: true, ..self }
    }

    pub fn is_short(&self) -> bool {
        self.items.len() < self.need
    }

    pub fn skip_seen_by(&mut self, person: &Person) {
        let ranker = &self.snapshot.ranker;
        self.skip.extend(person.barred(self.now).map(|item| ranker.id(item)));
    }

    /// Adds those that are eligible, of items that differ from each other.
    pub fn offer<'b>(&mut self, items: impl IntoIterator<Item = (&'b str, Origin)>) {
        let earlier = self.items.clone();
        let earlier = HashSet::from_iter(earlier.ids());
        for (id, origin) in items {
            if self.items.len() == self.room {
                break;
            }
            let is_checked_later = !self.is_short() && self.category.is_none();
            let is_new = !self.skip.contains(id) && !earlier.contains(id);
            if is_new && (is_checked_later || self.snapshot.offers(id, self.category, self.now)) {
                self.items.push(id, origin);
            }
        }
    }

    /// Fills up with what the ranker picks, if more is needed.
    pub fn rank(&mut self, pick: impl FnOnce(Ask<'_>) -> Vec<Pick>) {
        if self.is_short() {
            let Snapshot { ranker, hidden_numbers, .. } = self.snapshot;
            let listed = Vec::from_iter(self.items.ids().filter_map(|id| ranker.find(id)));
            let skip = Vec::from_iter(
                self.skip.iter().filter_map(|id| ranker.find(id)).chain(listed.iter().chain(hidden_numbers).copied()),
            );
            // A list keeps to its cap on each category, and a feed goes on until nothing is left.
            let beside = if self.is_feed { &[][..] } else { &listed };
            let ask = Ask {
                category: self.category,
                skip: &skip,
                beside,
                ..Ask::new(self.room - self.items.len(), self.now)
            };
            pick(ask).iter().for_each(|pick| self.items.push(ranker.id(pick.item), pick.source.into()));
        }
    }

    /// Fills up from the hot list, for someone who has seen nothing.
    pub fn fill_from_hot(&mut self) {
        let snapshot = self.snapshot;
        // The list that is kept ready is only the head of all hot items, and a category has an order of its own.
        if snapshot.is_bare || self.category.is_none() {
            self.offer(snapshot.hot(self.now).iter());
        }
        self.rank(|ask| snapshot.ranker.recommend(&Person::default(), &Ask { sources: Some(&[Source::Hot]), ..ask }));
    }
}

pub struct Visitor<'a> {
    service: &'a Service,
    user: &'a str,
    kind: Kind,
    pub snapshot: Arc<Snapshot>,
    /// The real-time layer's list, which takes the place of the published one.
    pub fresh: Option<Fresh>,
    published: Option<Vec<u8>>,
    sources: Vec<u8>,
    /// What they did lately, where only the generation before knows of it yet. Those items must not come back meanwhile.
    lately: Option<Person>,
    /// The items of their recent events, under a bare generation, whose ranker hears of an item only a moment later.
    touched: Vec<String>,
}

impl<'a> Visitor<'a> {
    /// Reads the user's lists, and in the same trip the value of one more key.
    pub async fn read(
        service: &'a Service,
        user: &'a str,
        kind: Kind,
        also: Option<&Key>,
    ) -> Result<(Visitor<'a>, Option<Vec<u8>>)> {
        limits::id("user", user)?;
        service.require_store()?;
        let (shelf, list) = (&service.shelf, if kind == Kind::Frequent { Subject::Frequent } else { Subject::User });
        loop {
            let snapshot = service.watcher.snapshot();
            let keys =
                [Subject::Fresh, list, Subject::Sources].map(|of| shelf.list_key(&snapshot.generation, of, user));
            let stale = snapshot.just_replaced.as_ref().map(|before| shelf.list_key(before, Subject::Fresh, user));
            let keys = keys.into_iter().chain(also.cloned()).chain(stale);
            let mut values = shelf.run(keys.map(Op::Get).collect()).await?.into_iter().map(|reply| reply.bytes());
            let [fresh, published, sources] = [(); 3].map(|()| values.next().flatten());
            let (other, stale) = (also.and_then(|_| values.next()?), values.next().flatten());
            if (published.is_none() || sources.is_none() && !snapshot.is_bare) && is_gone(service, &snapshot).await? {
                service.watcher.refresh().await?;
                continue;
            }
            let read = |bytes: Vec<u8>| Fresh::from_bytes(&bytes).map_err(|e| Error::unreadable("a real-time list", e));
            let (fresh, sources) = (fresh.map(read).transpose()?, sources.unwrap_or_default());
            let stale = stale.filter(|_| fresh.is_none() && kind != Kind::Frequent).map(read).transpose()?;
            let recent = fresh.as_ref().or(stale.as_ref()).filter(|_| snapshot.is_bare && kind != Kind::Frequent);
            let touched = recent.map(touched_items).unwrap_or_default();
            let lately = stale.and_then(|stale| snapshot.ranker.person(&[], &stale.recent, None).ok());
            return Ok((Visitor { service, user, kind, snapshot, fresh, published, sources, lately, touched }, other));
        }
    }

    pub fn has_list(&self) -> bool {
        self.fresh.is_some() || self.published.is_some()
    }

    /// Nothing for someone of whom nothing is known.
    pub async fn person(&self) -> Result<Option<Person>> {
        let (shelf, user) = (&self.service.shelf, self.user);
        let keys = [shelf.list_key(&self.snapshot.generation, Subject::History, user), profile::key(shelf, user)];
        let [history, profile] = shelf.each(keys.map(Op::Get)).await?.map(|reply| reply.bytes());
        if history.is_none() && profile.is_none() && self.fresh.is_none() {
            return Ok(None);
        }
        let (history, profile) = (history.unwrap_or_default(), profile.as_deref().map(profile::decode).transpose()?);
        let recent = self.fresh.as_ref().map_or(&[][..], |fresh| &fresh.recent);
        let person = self.snapshot.ranker.person(&history, recent, profile.as_ref());
        person.map(Some).map_err(|e| Error::unreadable("a user's history", e))
    }

    /// Offers the user's own list, and returns whether it is empty.
    fn offer_own(&self, gathering: &mut Gathering<'_>) -> Result<bool> {
        if let Some(fresh) = self.fresh.as_ref().filter(|_| self.kind == Kind::Personal) {
            gathering.offer(fresh.items.iter().zip(&fresh.sources).map(|(id, source)| (&**id, (*source).into())));
            return Ok(fresh.items.is_empty());
        }
        let Some(json) = &self.published else { return Ok(false) };
        let origin = |place: usize| match self.kind {
            Kind::Frequent => Source::Frequent.into(),
            _ => self.sources.get(place).map_or(Origin::PUBLISHED, |letter| Origin(*letter)),
        };
        let ids = parse_list(json)?;
        gathering.offer(ids.iter().enumerate().map(|(place, id)| (&*id.0, origin(place))));
        Ok(ids.is_empty())
    }

    /// `goes_on` says whether to go past the end of a bare list, whose publisher alone knows what the user has seen.
    pub async fn gather<'g>(
        &'g self,
        gathering: &mut Gathering<'g>,
        variant: Option<&Variant>,
        goes_on: bool,
    ) -> Result<()> {
        self.lately.iter().for_each(|person| gathering.skip_seen_by(person));
        gathering.skip.extend(self.touched.iter().map(String::as_str));
        let (sources, ranking) = match self.kind {
            Kind::Personal => variant.map_or((None, None), |variant| (variant.sources.as_deref(), variant.ranking)),
            Kind::Hot => (Some(&[Source::Hot][..]), None),
            Kind::Frequent if self.published.is_some() => {
                let (ranker, recent) =
                    (&gathering.snapshot.ranker, self.fresh.as_ref().map_or(&[][..], |fresh| &fresh.recent));
                let lately = ranker.person(&[], recent, None).unwrap_or_default();
                gathering.skip.extend(lately.disliked().map(|item| ranker.id(item)));
                return self.offer_own(gathering).map(drop);
            }
            Kind::Frequent => {
                gathering.fill_from_hot();
                return Ok(());
            }
        };
        let Snapshot { ranker, is_bare, published_hot, .. } = &*self.snapshot;
        if sources.is_none() && (ranking.is_none() || *is_bare) {
            let has_seen_all = self.offer_own(gathering)?;
            if !gathering.is_short() || *is_bare && self.published.is_some() && (has_seen_all || !goes_on) {
                return Ok(());
            }
        }
        let person = match self.person().await? {
            Some(person) => person,
            None if *is_bare || sources.is_none_or(|sources| sources == [Source::Hot]) => {
                gathering.fill_from_hot();
                return Ok(());
            }
            None => Person::default(),
        };
        if *is_bare {
            gathering.offer(published_hot.iter().map(|id| (&**id, Source::Hot.into())));
        }
        gathering.rank(|ask| ranker.recommend(&person, &Ask { sources, ranking, ..ask }));
        Ok(())
    }
}

fn touched_items(fresh: &Fresh) -> Vec<String> {
    Recent::from_bytes(&fresh.recent).unwrap_or_default().iter().map(|event| event.item.to_owned()).collect()
}

/// Whether publishes have removed a snapshot's generation before the watcher noticed, so that a key's absence says nothing.
async fn is_gone(service: &Service, snapshot: &Snapshot) -> Result<bool> {
    let is_live = service.shelf.current().await?.is_none_or(|live| live == snapshot.generation);
    Ok(!is_live && !service.shelf.kept().await?.contains(&snapshot.generation))
}
