//! A copy of each user's list under a key of the shop's choosing, for a backend that already reads such keys.

use serde::{Deserialize, Serialize};

use crate::live::parse;
use crate::store::Store;
use crate::{Error, Key, MAX_KEY_BYTES, Op, Result, Shelf, Subject};

const USER: &str = "{user}";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Template {
    /// Such as `reco:{user}`.
    pub pattern: String,
    pub kind: TemplateKind,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TemplateKind {
    /// Best first.
    #[default]
    List,
    /// The best has the highest score.
    SortedSet,
}

pub(crate) fn key_in(pattern: &str, user: &str) -> Key {
    Key::whole(pattern.replacen(USER, user, 1))
}

impl Template {
    /// An id must not be able to spell some other key.
    pub(crate) fn check(&self, shelf: &Shelf) -> Result<()> {
        let is_apart = |start: &str| !start.starts_with(&*shelf.scope) && !shelf.scope.starts_with(start);
        let is_valid = self.pattern.len() + recoflow_data::MAX_ID_BYTES <= MAX_KEY_BYTES
            && self.pattern.split_once(USER).is_some_and(|(start, end)| is_apart(start) && !end.contains(USER));
        let rule = match (shelf.is_embedded(), is_valid) {
            (false, true) => return Ok(()),
            (true, _) => "needs a Redis store",
            (_, false) => "must be like reco:{user}: some text that is not the prefix, and then `{user}` once",
        };
        Err(Error::Settings(format!("`key_template` {rule}")))
    }
}

impl Shelf {
    /// Brings the template's keys in line with the live generation, if that was published with a template.
    pub(crate) async fn copy_to_template(&self) -> Result<()> {
        let mut copied = None;
        // If the pointer moves meanwhile, this copy may have written over a later one.
        loop {
            let ledger = self.ledger().await?;
            let (Some(template), Some(live)) = (&ledger.template, &ledger.live) else { return Ok(()) };
            if copied.replace(live.clone()).as_ref() == Some(live) {
                return Ok(());
            }
            self.scan("g", async |keys| {
                let users = keys.iter().filter_map(|key| {
                    let (generation, rest) = key.as_str()[self.scope.len()..].split_once(':')?;
                    Some((rest.strip_prefix("user:")?, generation == live))
                });
                self.copy_users(template, live, users.collect()).await
            })
            .await?;
        }
    }

    /// Each user comes with whether they were found in the live generation. Others matter only if they have left it.
    async fn copy_users(&self, template: &Template, live: &str, users: Vec<(&str, bool)>) -> Result<()> {
        let Store::Server(server) = &self.store else { return Ok(()) };
        let sources = Vec::from_iter(users.iter().map(|(user, _)| self.list_key(live, Subject::User, user)));
        while !sources.is_empty() && self.current().await?.as_deref() == Some(live) {
            let (mut lists, mut found) = (Vec::new(), 0);
            let replies = self.run(sources.iter().cloned().map(Op::Get).collect()).await?;
            for (((user, is_live), source), reply) in users.iter().zip(&sources).zip(replies) {
                let json = reply.bytes();
                found += usize::from(json.is_some());
                match json {
                    Some(json) if *is_live => lists.push((key_in(&template.pattern, user), parse(source, &json)?)),
                    Some(_) => {}
                    None => lists.push((key_in(&template.pattern, user), Vec::new())),
                }
            }
            server.replace(&lists, template.kind, self.patience).await?;
            // Otherwise someone was erased since the read, and has just been written back.
            if server.count(&sources, self.patience).await? == found {
                break;
            }
        }
        Ok(())
    }
}
