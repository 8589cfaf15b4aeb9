//! Posted events: checking them, crediting their tokens to the running experiment, and handing them to the intake.

use foldhash::HashMap;
use futures_util::future::try_join_all;
use recoflow_data::time;

use crate::api::{self, Listed, Receipt};
use crate::experiments::{Arm, Mint, Outcome, Token};
use crate::feed::records::{MAX_TRIES, Records, contended};
use crate::visitor::Kind;
use crate::{Error, Result, Service, limits};

/// With a token, this action says that an item of a list that was not recorded has been shown. It is no behaviour.
const IMPRESSION: &str = "impression";

const USERS_AT_ONCE: usize = 64;

struct Claim<'a> {
    event: &'a api::Event,
    token: Token,
    outcome: Outcome,
}

fn check(event: &api::Event) -> Result<()> {
    let action = (event.rating.is_none() || !event.action.is_empty()).then_some(("action", &event.action));
    let names = [("user", &event.user), ("item", &event.item)].into_iter().chain(action);
    let event_id = event.event_id.as_ref().filter(|id| !id.is_empty()).map(|id| ("event_id", id));
    names.chain(event_id).try_for_each(|(what, name)| limits::id(what, name).map(drop))?;
    if event.quantity.iter().chain(&event.rating).any(|number| !number.is_finite()) {
        return Err(Error::Invalid("`quantity` and `rating` must be finite".into()));
    }
    Ok(())
}

fn is_impression(event: &api::Event) -> bool {
    event.token.is_some() && event.action.eq_ignore_ascii_case(IMPRESSION)
}

impl Service {
    pub async fn record(&self, mut events: Vec<api::Event>) -> Result<Receipt> {
        limits::events(events.len())?;
        for (event, n) in events.iter().zip(1..) {
            check(event).map_err(|problem| Error::Invalid(format!("event {n}: {problem}")))?;
        }
        self.require_store()?;
        // Crediting comes first, since it counts nothing twice if the caller has to send the events again.
        let (all, impressions) = (events.len(), self.attribute(&events).await?);
        events.retain(|event| !is_impression(event));
        let stored = self.intake.record(events).await? + impressions;
        let (stored, dropped) = (stored as u32, all.saturating_sub(stored) as u32);
        self.stored.inc_by(stored.into());
        self.dropped.inc_by(dropped.into());
        Ok(Receipt { stored, dropped })
    }

    fn claim<'a>(&'a self, event: &'a api::Event) -> Option<(Arm<'a>, Claim<'a>)> {
        let (token, arm) = (event.token.as_deref()?, self.experiments.assign(&event.user, Kind::Personal)?);
        let is_among = |actions: &[String]| actions.iter().any(|action| action.eq_ignore_ascii_case(&event.action));
        let kinds = [
            (is_impression(event), Outcome::Impression),
            (is_among(&arm.experiment.purchases), Outcome::Purchase),
            (is_among(&arm.experiment.clicks), Outcome::Click),
        ];
        let outcome = kinds.into_iter().find(|(is_it, _)| *is_it)?.1;
        Some((arm, Claim { event, token: Mint::new(&event.user, arm.fingerprint).read(&event.item, token)?, outcome }))
    }

    /// Returns how many of the events are impressions with a good token.
    async fn attribute(&self, events: &[api::Event]) -> Result<usize> {
        let (mut by_user, mut impressions) = (HashMap::<&str, (Arm<'_>, Vec<Claim<'_>>)>::default(), 0);
        for (arm, claim) in events.iter().filter_map(|event| self.claim(event)) {
            impressions += usize::from(claim.outcome == Outcome::Impression);
            by_user.entry(&claim.event.user).or_insert((arm, Vec::new())).1.push(claim);
        }
        let mut credits =
            Vec::from_iter(by_user.into_iter().map(|(user, (arm, claims))| self.credit(user, arm, claims)));
        while !credits.is_empty() {
            try_join_all(credits.split_off(credits.len().saturating_sub(USERS_AT_ONCE))).await?;
        }
        Ok(impressions)
    }

    async fn credit(&self, user: &str, arm: Arm<'_>, mut claims: Vec<Claim<'_>>) -> Result<()> {
        claims.sort_by_key(|claim| claim.outcome != Outcome::Impression);
        let _turn = self.turns.wait(user).await;
        for _ in 0..MAX_TRIES {
            let (mut records, now) = (Records::read(&self.shelf, user).await?, time::now());
            let before = arm.trial(records.head.trial.take());
            let (mut after, mut shown) = (before.clone(), Vec::new());
            for Claim { event, token, outcome } in &claims {
                if after.credit(*token, *outcome) && *outcome == Outcome::Impression {
                    let (id, source) = (event.item.clone(), token.origin.name().to_owned());
                    shown.push(Listed { id, source, token: event.token.clone(), details: None });
                }
            }
            records.head.trial = Some(after.clone());
            if after == before {
                return Ok(());
            } else if records.write(&self.settings, now).await? {
                self.experiments.note(&before, &after);
                if !shown.is_empty() {
                    self.log_exposure(user, arm, now, &shown).await;
                }
                return Ok(());
            }
        }
        Err(contended())
    }
}
