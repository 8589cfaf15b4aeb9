//! Writing a generation, and making it live.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, Write};
use std::sync::Mutex;

use recoflow_data::{Ids, lock, time};

use crate::shelf::{FORMAT, number_in};
use crate::{Batch, Error, Result, Shelf, Subject, Summary};

/// Bytes of lists that go to the store together. The embedded store waits for the disk each time.
const PUT_BYTES: usize = 4 << 20;

/// A generation that is not live yet. Dropping it removes what was written.
pub struct Generation<'a> {
    shelf: &'a Shelf,
    number: u64,
    users: Mutex<Written>,
    similar: Mutex<Written>,
    /// From the moment the pointer may have moved, the lists are left alone.
    may_be_live: bool,
}

/// The lists for one kind of subject.
struct Written {
    pending: (Ids, Ids),
    /// The ids of all that were written, for the check. They need not fit in memory.
    ids: File,
    count: usize,
}

fn scratch_failure(cause: io::Error) -> Error {
    Error::Refused(format!("cannot use a temporary file: {cause}"))
}

impl<'a> Generation<'a> {
    /// Takes the next fencing number. There is no lock to wait for: of two publishes, the later one wins.
    pub fn begin(shelf: &'a Shelf) -> Result<Generation<'a>> {
        let written =
            || tempfile::tempfile().map(|ids| Mutex::new(Written { pending: Default::default(), ids, count: 0 }));
        let (users, similar) = (written().map_err(scratch_failure)?, written().map_err(scratch_failure)?);
        loop {
            let last = shelf.store.get(shelf.key("fence"))?;
            // The pointer counts too, in case the fence was lost.
            let taken =
                [&last, &shelf.current()?].map(|name| name.as_ref().and_then(|name| number_in(name.as_bytes())));
            let number = taken[0].max(taken[1]).unwrap_or(0).saturating_add(1);
            if shelf.store.compare_and_set(shelf.key("fence"), last.as_deref(), &format!("g{number}"))? {
                return Ok(Generation { shelf, number, users, similar, may_be_live: false });
            }
        }
    }

    pub fn name(&self) -> String {
        format!("g{}", self.number)
    }

    fn written(&self, subject: Subject) -> &Mutex<Written> {
        if subject == Subject::User { &self.users } else { &self.similar }
    }

    /// Adds lists, from any thread. Each subject must come once.
    pub fn add(&self, batch: &Batch) -> Result<()> {
        let mut written = lock(self.written(batch.subject));
        written.ids.write_all(&batch.ids.to_bytes()).map_err(scratch_failure)?;
        written.count += batch.ids.len();
        written.pending.0.append(&batch.ids);
        written.pending.1.append(&batch.values);
        if written.pending.1.bytes() < PUT_BYTES {
            return Ok(());
        }
        let (ids, values) = std::mem::take(&mut written.pending);
        drop(written);
        self.shelf.store.put(&self.shelf.scope_of(&self.name(), Some(batch.subject)), &ids, &values)
    }

    /// Writes what is pending, and counts the lists once the store has shown that it holds every one.
    fn complete(&self, subject: Subject) -> Result<usize> {
        let (written, scope) = (&mut *lock(self.written(subject)), self.shelf.scope_of(&self.name(), Some(subject)));
        let (ids, values) = std::mem::take(&mut written.pending);
        self.shelf.store.put(&scope, &ids, &values)?;
        written.ids.rewind().map_err(scratch_failure)?;
        let (mut reader, mut found) = (BufReader::new(&written.ids), 0);
        while !reader.fill_buf().map_err(scratch_failure)?.is_empty() {
            let mut some = Vec::new();
            (0..20_000)
                .try_for_each(|_| reader.read_until(Ids::SEPARATOR, &mut some).map(drop))
                .map_err(scratch_failure)?;
            found += self.shelf.store.count(&scope, &Ids::from_bytes(&some))?;
        }
        if found < written.count {
            self.replaceable()?;
            let (missing, store) = (written.count - found, self.shelf.describe());
            return Err(Error::Refused(format!("{missing} lists went missing from {store}; is it evicting keys?")));
        }
        Ok(found)
    }

    /// The live generation, unless it is a later one than this.
    fn replaceable(&self) -> Result<Option<String>> {
        match self.shelf.current()? {
            Some(live) if number_in(live.as_bytes()) > Some(self.number) => Err(Error::Superseded(live)),
            live => Ok(live),
        }
    }

    /// Checks the generation, moves the pointer to it, and removes all but it and the one before.
    /// A clean-up that fails is returned beside the summary: the lists are live, and the next publish tries again.
    pub fn publish(mut self, hot: &[String]) -> Result<(Summary, Result<()>)> {
        let (users, similar) = (self.complete(Subject::User)?, self.complete(Subject::Similar)?);
        if users == 0 || hot.is_empty() {
            return Err(Error::Refused(
                "there are no lists, or no item that is available and liked for the hot list".into(),
            ));
        }
        let (shelf, generation) = (self.shelf, self.name());
        let summary = loop {
            let previous = self.replaceable()?;
            let (generation, published) = (generation.clone(), time::now());
            let summary = Summary { format: FORMAT, generation, published, users, similar, hot: hot.len(), previous };
            let values = [serde_json::json!(hot), serde_json::json!(summary)].map(|value| value.to_string());
            let scope = shelf.scope_of(&summary.generation, None);
            shelf.store.put(&scope, &Ids::from_iter(["hot", "meta"]), &Ids::from_iter(values))?;
            self.may_be_live = true;
            if shelf.store.compare_and_set(shelf.key("current"), summary.previous.as_deref(), &summary.generation)? {
                break summary;
            }
            self.may_be_live = false;
        };
        // Later generations are publishes in progress.
        let previous = summary.previous.as_ref().and_then(|name| number_in(name.as_bytes()));
        let cleaned = self.delete(|number| number < self.number && Some(number) != previous);
        Ok((summary, cleaned))
    }

    fn delete(&self, doomed: impl Fn(u64) -> bool) -> Result<()> {
        self.shelf.store.delete_where(&self.shelf.scope, &|rest| number_in(rest).is_some_and(&doomed))
    }
}

impl Drop for Generation<'_> {
    fn drop(&mut self) {
        if !self.may_be_live && lock(&self.users).count + lock(&self.similar).count > 0 {
            // If the store is down, the next publish removes it.
            let _ = self.delete(|number| number == self.number);
        }
    }
}
