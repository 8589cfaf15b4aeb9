//! Writing a generation, checking it, and making it live.

use std::sync::Mutex;
use std::time::Duration;

use futures_util::future::try_join_all;
use recoflow_data::{lock, time};
use serde_json::json;

use crate::live::FORMAT;
use crate::pointer::Ledger;
use crate::shelf::number_in;
use crate::written::{Written, footprint};
use crate::{
    Batch, Erasures, Error, Measures, Op, Patience, Receipt, Result, Shelf, Subject, Summary, Template, Ticket, Writer,
    wait,
};

const COUNT_STEP: usize = 2000;

/// How a generation is published.
#[derive(Clone, Debug, Default)]
pub struct Terms {
    /// Go on even if the server's policy could evict live lists.
    pub allow_eviction: bool,
    pub template: Option<Template>,
    /// The erasures that the lists take into account already. Every other erased user is left out.
    pub known_erasures: Erasures,
}

/// A generation in the making. Dropping it before it is live removes what was written.
pub struct Generation<'a> {
    shelf: &'a Shelf,
    terms: Terms,
    /// As it was when the number was taken.
    ledger: Ledger,
    writer: Writer,
    written: Mutex<Written>,
    /// The bytes that may be written before the server's memory is looked at again.
    allowance: Mutex<u64>,
    /// The server does not let this user ask about its memory, policy and replicas.
    pub is_unchecked: bool,
    /// From the moment the pointer may have moved, the lists are left alone.
    may_be_live: bool,
}

impl<'a> Generation<'a> {
    /// Takes the next fencing number. There is no lock to wait for: of two publishes, the later one wins.
    pub fn begin(shelf: &'a Shelf, terms: Terms) -> Result<Generation<'a>> {
        terms.template.iter().try_for_each(|template| template.check(shelf))?;
        let memory = wait(shelf.store.memory(shelf.patience))?;
        if let Some(policy) =
            memory.as_ref().and_then(|memory| memory.evicting.as_ref()).filter(|_| !terms.allow_eviction)
        {
            return Err(Error::Refused(format!(
                "the maxmemory-policy of {} is {policy}, which could evict live lists; use noeviction or a volatile \
                 policy, or pass --allow-eviction",
                shelf.describe()
            )));
        }
        let ledger = shelf.amend(|ledger| {
            // The pointer counts too, in case the ledger was lost.
            ledger.taken = ledger.taken.max(ledger.live.as_deref().and_then(number_in).unwrap_or(0)).saturating_add(1);
            Ok(())
        })?;
        let (writer, is_unchecked) = (Writer::new(shelf, ledger.taken), memory.is_none());
        let (written, allowance) = Default::default();
        Ok(Generation { shelf, terms, ledger, writer, written, allowance, is_unchecked, may_be_live: false })
    }

    pub fn name(&self) -> String {
        self.writer.name.clone()
    }

    /// Since when a rollback had paused scheduled publishing as this began. A later one overtakes this generation.
    pub fn paused(&self) -> Option<i64> {
        self.ledger.paused
    }

    /// With this, a worker writes its own batches. The embedded store has none.
    pub fn ticket(&self) -> Option<Ticket> {
        let (prefix, Ledger { identity, taken, .. }) = (self.shelf.scope.trim_end_matches(':').into(), &self.ledger);
        (!self.shelf.is_embedded()).then_some(Ticket { prefix, identity: *identity, number: *taken })
    }

    /// Adds lists, from any thread. Each subject must come once.
    pub fn add(&self, batch: &Batch) -> Result<()> {
        self.note(&self.writer.receipt(batch))?;
        self.writer.write(batch)
    }

    /// Waits until the store has all that was added.
    pub fn flush(&self) -> Result<()> {
        self.writer.flush()
    }

    /// Counts a batch as part of the generation, unless the server has no room for it.
    pub fn note(&self, receipt: &Receipt) -> Result<()> {
        let before = lock(&self.written).bytes;
        lock(&self.written).note(receipt)?;
        self.make_room(before, receipt.bytes)
    }

    /// Refuses, before anything is written, lists that will not fit. Each is the length of its id and of its value.
    pub fn check_room(&self, sizes: impl Iterator<Item = (usize, usize)>) -> Result<()> {
        let scope = self.shelf.list_key(&self.writer.name, Subject::User, "").as_str().len();
        self.make_room(0, sizes.map(|(id, value)| footprint(scope + id, value)).sum())
    }

    fn make_room(&self, written: u64, more: u64) -> Result<()> {
        let mut allowance = lock(&self.allowance);
        if written + more <= *allowance {
            return Ok(());
        }
        // The first copy under a template takes about as much again, and later ones replace it.
        let is_copied = self.terms.template.is_some() && self.terms.template != self.ledger.template;
        let room = || {
            self.flush()?;
            let free = wait(self.shelf.store.memory(self.shelf.patience))?.and_then(|memory| memory.free);
            Ok(free.map_or(u64::MAX, |free| free.saturating_add(written) >> u8::from(is_copied)))
        };
        *allowance = room()?;
        if written + more > *allowance {
            // Killed publishes may be taking the room.
            self.shelf.amend(|ledger| self.overtake(ledger))?;
            self.shelf.remove_old()?;
            *allowance = room()?;
        }
        if written + more > *allowance {
            let [needed, room] = [written + more, *allowance].map(|bytes| bytes as f64 / f64::from(1 << 20));
            return Err(Error::Refused(format!(
                "the lists need at least {needed:.1} MB, and the maxmemory of {} leaves {room:.1} MB for them, so it \
                 would run out of memory (OOM); raise it, or lower --top",
                self.shelf.describe()
            )));
        }
        Ok(())
    }

    /// Bars earlier publishes from going live, unless this one is barred itself.
    fn overtake(&self, ledger: &mut Ledger) -> Result<()> {
        self.check_standing(ledger, self.ledger.changes)?;
        ledger.floor = self.ledger.taken;
        Ok(())
    }

    fn check_standing(&self, ledger: &Ledger, changes_seen: u64) -> Result<()> {
        if ledger.identity != self.ledger.identity || ledger.changes < changes_seen {
            let store = self.shelf.describe();
            return Err(Error::Refused(format!("{store} has lost recent writes; did it restart or fail over?")));
        }
        if ledger.floor > self.ledger.taken { Err(Error::Superseded) } else { Ok(()) }
    }

    /// Deletes the erased users, and returns how many other keys are missing.
    fn verify(&self, erased: &Erasures) -> Result<usize> {
        let (shelf, written, mut missing) = (self.shelf, lock(&self.written), 0);
        for subject in Subject::ALL {
            written.read(subject, |ids| {
                let (key, is_erased) = (
                    |id| shelf.list_key(&self.writer.name, subject, id),
                    |id: &&str| subject.is_user() && erased.has(id),
                );
                wait(shelf.run(ids.iter().filter(is_erased).map(key).map(Op::Delete).collect()))?;
                // The server counts one part while the next is spelled out.
                let absent = async |first: usize| {
                    let part = (first..ids.len()).take(COUNT_STEP).map(|i| ids.get(i));
                    let keys = Vec::from_iter(part.filter(|id| !is_erased(id)).map(key));
                    Ok::<_, Error>(keys.len() - shelf.store.count(&keys, shelf.patience).await?)
                };
                missing += wait(try_join_all((0..ids.len()).step_by(COUNT_STEP).map(|first| absent(first))))?
                    .iter()
                    .sum::<usize>();
                Ok(())
            })?;
        }
        Ok(missing)
    }

    fn new_erasures(&self) -> Result<Erasures> {
        Ok(wait(self.shelf.erasures())?.since(&self.terms.known_erasures))
    }

    /// The users who were given lists although they have been erased. Their lists are gone, or never went live.
    pub fn erased_users(&self) -> Result<Vec<String>> {
        let (erased, mut users) = (self.new_erasures()?, Vec::new());
        if !erased.is_empty() {
            lock(&self.written).read(Subject::User, |ids| {
                users.extend(ids.iter().filter(|id| erased.has(id)).map(str::to_owned));
                Ok(())
            })?;
        }
        Ok(users)
    }

    /// Checks that the store and its replicas hold everything, and moves the pointer.
    /// [`Shelf::follow_pointer`] should come next, while older generations show whose keys must go, and then [`Shelf::remove_old`].
    pub fn go_live(&mut self, hot: &[String], measures: Measures) -> Result<Summary> {
        let (shelf, generation, written) = (self.shelf, self.name(), lock(&self.written));
        let (users, similar, bytes) = (written.count(Subject::User), written.count(Subject::Similar), written.bytes);
        drop(written);
        if users == 0 || hot.is_empty() {
            return Err(Error::Refused(
                "there are no lists, or no item that is available and liked for the hot list".into(),
            ));
        }
        let (published, previous) = (time::now(), wait(shelf.current())?);
        let summary = Summary {
            format: FORMAT,
            generation,
            published,
            users,
            similar,
            hot: hot.len(),
            bytes,
            previous,
            measures,
        };
        let own = [(shelf.hot_key(&self.name()), json!(hot)), (shelf.summary_key(&self.name()), json!(summary))];
        self.flush()?;
        wait(shelf.each(own.clone().map(|(key, json)| Op::set(key, json.to_string()))))?;
        // Stores lose their latest writes first, so one that still has this change has all that came before it.
        let sealed = shelf.amend(|ledger| self.check_standing(ledger, self.ledger.changes))?.changes;
        let mut erased = self.new_erasures()?;
        let mut missing = self.verify(&erased)?;
        // Someone who is erased during the check goes missing too.
        while missing > 0 && std::mem::replace(&mut erased, self.new_erasures()?) != erased {
            missing = self.verify(&erased)?;
        }
        missing += own.len() - wait(shelf.store.count(&own.map(|(key, _)| key), shelf.patience))?;
        wait(shelf.store.await_replicas(shelf.patience))?;

        let mut may_be_live = false;
        let moved = shelf.amend(|ledger| {
            may_be_live = false;
            self.check_standing(ledger, sealed)?;
            if missing > 0 {
                let advice = "did it restart, or is it evicting keys?";
                return Err(Error::Refused(format!(
                    "{missing} lists went missing from {}; {advice}",
                    shelf.describe()
                )));
            }
            (ledger.spare, ledger.floor) = (ledger.live.replace(self.name()), self.ledger.taken);
            ledger.template.clone_from(&self.terms.template);
            ledger.patterns.extend(ledger.template.clone().map(|template| template.pattern));
            may_be_live = true;
            Ok(())
        });
        self.may_be_live = may_be_live;
        match moved {
            // Only the reply may have been lost.
            Err(error) if !may_be_live || wait(shelf.current())? != Some(self.name()) => Err(error),
            _ => Ok(summary),
        }
    }
}

impl Drop for Generation<'_> {
    fn drop(&mut self) {
        self.writer.abandon();
        if !self.may_be_live && lock(&self.written).bytes > 0 {
            // If the store is down, the next publish removes it.
            let shelf = self.shelf.with_patience(Patience { limit: Duration::from_secs(5), retries: 1 });
            let is_own = wait(shelf.ledger()).is_ok_and(|now| now.identity == self.ledger.identity || now.taken == 0);
            let _ = is_own.then(|| wait(shelf.remove(|number| number == self.ledger.taken)));
        }
    }
}
