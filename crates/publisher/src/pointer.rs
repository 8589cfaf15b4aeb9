//! The pointer to the live generation, and the ledger that changes with it in one atomic step.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::live::parse;
use crate::shelf::number_in;
use crate::{Error, Key, Op, Result, Shelf, Template, wait};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Ledger {
    /// The pointer itself, which has a key of its own for plain clients to read.
    #[serde(skip)]
    pub live: Option<String>,
    /// Drawn at random when the ledger is first written, which tells a store from any other, and from itself emptied.
    pub identity: u64,
    /// Counts the changes, so a store that has gone back in time shows it.
    pub changes: u64,
    /// The last number that a publish took.
    pub taken: u64,
    /// No generation below this may go live, since it may have been removed.
    pub floor: u64,
    /// The other generation that is kept: the one before the live one, or the one that was rolled back.
    pub spare: Option<String>,
    /// Since when scheduled publishing is paused.
    pub paused: Option<i64>,
    /// That of the last publish, so that a rollback follows it too.
    pub template: Option<Template>,
    /// Those of all templates so far, for erasure.
    pub patterns: BTreeSet<String>,
}

impl Ledger {
    pub fn keeps(&self, number: u64) -> bool {
        self.live.iter().chain(&self.spare).any(|name| number_in(name) == Some(number))
    }
}

impl Shelf {
    /// The tag puts it in the pointer's slot of a cluster.
    fn ledger_key(&self) -> Key {
        Key::new(&[&self.scope, "{", self.current_key().as_str(), "}:"], "ledger")
    }

    /// The ledger, and its bytes in the store.
    async fn read_ledger(&self) -> Result<(Ledger, Option<Vec<u8>>)> {
        let [stored, live] = self.each([Op::Get(self.ledger_key()), Op::Get(self.current_key())]).await?;
        let stored = stored.bytes();
        let ledger: Option<Ledger> = stored.as_ref().map(|json| parse(&self.ledger_key(), json)).transpose()?;
        Ok((Ledger { live: live.text(), ..ledger.unwrap_or_default() }, stored))
    }

    pub(crate) async fn ledger(&self) -> Result<Ledger> {
        Ok(self.read_ledger().await?.0)
    }

    /// Applies `change` to the ledger and the pointer, again if another got in between. Returns the result.
    pub(crate) fn amend(&self, mut change: impl FnMut(&mut Ledger) -> Result<()>) -> Result<Ledger> {
        loop {
            let (mut ledger, expected) = wait(self.read_ledger())?;
            change(&mut ledger)?;
            if ledger.changes == 0 {
                ledger.identity = fastrand::u64(1..1 << 53);
            }
            ledger.changes += 1;
            let mut then = vec![Op::set(self.ledger_key(), serde_json::json!(ledger).to_string())];
            then.extend(ledger.live.clone().map(|live| Op::set(self.current_key(), live)));
            if wait(self.one(Op::Guarded { key: self.ledger_key(), expected, then }))?.applied() {
                return Ok(ledger);
            }
        }
    }

    /// The live generation, and then the other one that is kept.
    pub async fn kept(&self) -> Result<Vec<String>> {
        self.ledger().await.map(|ledger| ledger.live.into_iter().chain(ledger.spare).collect())
    }

    /// Since when a rollback has paused scheduled publishing, in milliseconds since 1970.
    pub async fn paused(&self) -> Result<Option<i64>> {
        Ok(self.ledger().await?.paused)
    }

    /// Makes the previous generation live again, and pauses scheduled publishing. Returns its name. Blocks.
    /// [`Self::follow_pointer`] should come next.
    pub fn roll_back(&self) -> Result<String> {
        let ledger = self.amend(|ledger| {
            let number = |name: &Option<String>| name.as_deref().and_then(number_in);
            let earlier = ledger.spare.as_ref().filter(|_| number(&ledger.spare) < number(&ledger.live));
            if earlier.map(|name| wait(self.summary(name))).transpose()?.flatten().is_none() {
                return Err(Error::Unreadable(format!("{} has no earlier generation to go back to", self.describe())));
            }
            std::mem::swap(&mut ledger.live, &mut ledger.spare);
            // A publish that is under way was made from the same inputs as the one that is withdrawn.
            (ledger.floor, ledger.paused) = (ledger.taken + 1, Some(recoflow_data::time::now()));
            Ok(())
        })?;
        Ok(ledger.live.unwrap_or_default())
    }

    /// Ends the pause, and returns whether there was one. Blocks.
    pub fn resume(&self) -> Result<bool> {
        let mut was_paused = false;
        self.amend(|ledger| {
            was_paused = ledger.paused.take().is_some();
            Ok(())
        })?;
        Ok(was_paused)
    }

    /// Brings the key template's keys, if there are any, in line with the live generation. Blocks.
    pub fn follow_pointer(&self) -> Result<()> {
        wait(self.copy_to_template())
    }

    /// Removes every generation that is not kept and can no longer go live. Blocks.
    pub fn remove_old(&self) -> Result<()> {
        let ledger = wait(self.ledger())?;
        // A store's first publishes are spared the scan.
        if (1..ledger.floor).take(3).all(|number| ledger.keeps(number)) {
            return Ok(());
        }
        wait(self.remove(|number| number < ledger.floor && !ledger.keeps(number)))
    }

    /// Removes the generations whose numbers are `doomed`, a few keys at a time.
    pub(crate) async fn remove(&self, doomed: impl Fn(u64) -> bool) -> Result<()> {
        let is_doomed = |key: &Key| number_in(&key.as_str()[self.scope.len()..]).is_some_and(&doomed);
        self.scan("g", async |keys| {
            self.run(keys.into_iter().filter(is_doomed).map(Op::Delete).collect()).await.map(drop)
        })
        .await
    }
}
