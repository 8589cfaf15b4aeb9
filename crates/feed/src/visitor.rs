//! One user as the live generation knows them, and where their items come from.

use std::borrow::Cow;
use std::sync::Arc;

use recoflow_publisher::{Key, Op, Subject};
use recoflow_ranking::{Ask, Fresh, Person, Recent, Source};
use serde::Deserialize;

use crate::gathering::Gathering;
use crate::listing::Origin;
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

/// A stored list, whose ids are borrowed unless they have escapes.
#[derive(Deserialize)]
pub struct StoredId<'a>(#[serde(borrow)] pub Cow<'a, str>);

pub fn parse_list(json: &[u8]) -> Result<Vec<StoredId<'_>>> {
    let text = std::str::from_utf8(json).map_err(|e| Error::unreadable("a list", e))?;
    serde_json::from_str(text).map_err(|e| Error::unreadable("a list", e))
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

    /// Their events that the generation has not counted, as the real-time layer has stored them.
    fn recent(&self) -> &[u8] {
        self.fresh.as_ref().map_or(&[], |fresh| &fresh.recent)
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
        let person = self.snapshot.ranker.person(&history, self.recent(), profile.as_ref());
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
        gathering.skip(self.touched.iter().map(String::as_str));
        let (sources, ranking) = match self.kind {
            Kind::Personal => variant.map_or((None, None), |variant| (variant.sources.as_deref(), variant.ranking)),
            Kind::Hot => (Some(&[Source::Hot][..]), None),
            Kind::Frequent if self.published.is_some() => {
                let ranker = &self.snapshot.ranker;
                let lately = ranker.person(&[], self.recent(), None).unwrap_or_default();
                gathering.skip(lately.disliked().map(|item| ranker.id(item)));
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
